package main

import (
	"context"
	"crypto/rand"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
)

// The few fields of lf.a2a.v1 that a turn needs, which saves generating the whole package.
const (
	requestMessage         = 2
	messageID              = 1
	messageRole            = 4
	messageParts           = 5
	partText               = 1
	responseArtifactUpdate = 4
	updateArtifact         = 3
	artifactParts          = 4

	roleUser = 1
)

type a2aClient struct{ connection *grpc.ClientConn }

func dialA2A(job Job) (client, error) {
	connection, err := dialGRPC(job)
	return a2aClient{connection}, err
}

func (c a2aClient) close() error { return c.connection.Close() }

func (c a2aClient) chat(ctx context.Context, text string, onText func(string) error) error {
	message := protowire.AppendVarint(protowire.AppendTag(nil, messageRole, protowire.VarintType), roleUser)
	message = append(message, field(messageID, []byte(rand.Text()))...)
	message = append(message, field(messageParts, field(partText, []byte(text)))...)
	// An empty message carries any other, as its unknown fields.
	var request, response emptypb.Empty
	request.ProtoReflect().SetUnknown(field(requestMessage, message))

	stream, err := c.connection.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true},
		"/lf.a2a.v1.A2AService/SendStreamingMessage")
	if err == nil {
		err = stream.SendMsg(&request)
	}
	for err == nil {
		if err = stream.RecvMsg(&response); err == io.EOF {
			return nil
		} else if err == nil {
			path := []protowire.Number{responseArtifactUpdate, updateArtifact, artifactParts, partText}
			err = onText(string(find(response.ProtoReflect().GetUnknown(), path)))
		}
	}
	return err
}

func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

// find joins the values at a path of nested fields.
func find(message []byte, path []protowire.Number) (found []byte) {
	if len(path) == 0 {
		return message
	}
	for len(message) > 0 {
		number, _, length := protowire.ConsumeField(message)
		if length < 0 {
			break
		}
		if number == path[0] {
			value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			found = append(found, find(value, path[1:])...)
		}
		message = message[length:]
	}
	return found
}
