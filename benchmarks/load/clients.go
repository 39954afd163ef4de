package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"turnwire.invalid/turnwire/turnwirev1"
)

// A client runs one turn in a new session, and hands over its text as it arrives.
type client interface {
	chat(ctx context.Context, message string, onText func(string) error) error
	close()
}

// protocols has a constructor for each way of speaking to a server.
var protocols = map[string]func(address string) (client, error){
	"turnwire": dialTurnwire,
	"sse": func(address string) (client, error) {
		return newSSE("http://"+address+"/chat", `{"message":%q}`, relayText), nil
	},
	"chat-completions": func(address string) (client, error) {
		body := `{"stream":true,"messages":[{"role":"user","content":%q}]}`
		return newSSE("http://"+address+"/v1/chat/completions", body, completionText), nil
	},
}

type turnwireClient struct {
	connection *grpc.ClientConn
	service    turnwirev1.ChatServiceClient
}

func dialTurnwire(address string) (client, error) {
	connection, err := grpc.NewClient(address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	return turnwireClient{connection, turnwirev1.NewChatServiceClient(connection)}, err
}

func (c turnwireClient) close() { c.connection.Close() }

func (c turnwireClient) chat(ctx context.Context, message string, onText func(string) error) error {
	// The client libraries always send a request id, and the server pays to store it.
	request := &turnwirev1.ChatRequest{Message: message, RequestId: rand.Text()}
	stream, err := c.service.Chat(ctx, request)
	if err != nil {
		return err
	}
	var outcome *turnwirev1.Outcome
	for {
		frame, err := stream.Recv()
		if err == io.EOF && outcome.GetReason() == turnwirev1.TurnEndReason_TURN_END_REASON_COMPLETED {
			return nil
		} else if err != nil {
			return fmt.Errorf("%w (outcome: %v)", err, outcome)
		}
		for _, event := range frame.Events {
			switch event.Kind {
			case turnwirev1.StreamKind_STREAM_KIND_TEXT_DELTA:
				if err := onText(event.Delta); err != nil {
					return err
				}
			case turnwirev1.StreamKind_STREAM_KIND_TURN_END:
				outcome = event.GetOutcome()
			}
		}
	}
}

type sseClient struct {
	http   *http.Client
	url    string
	body   string // a format that takes the message
	textOf func(event []byte) (string, error)
}

func newSSE(url, body string, textOf func([]byte) (string, error)) client {
	transport := &http.Transport{MaxIdleConnsPerHost: 10_000, DisableCompression: true}
	return sseClient{&http.Client{Transport: transport}, url, body, textOf}
}

func (c sseClient) close() { c.http.CloseIdleConnections() }

func (c sseClient) chat(ctx context.Context, message string, onText func(string) error) error {
	body := strings.NewReader(fmt.Sprintf(c.body, message))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, body)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("HTTP status %s", response.Status)
	}
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		event, isData := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if !isData || string(event) == "[DONE]" {
			continue
		}
		text, err := c.textOf(event)
		if err == nil {
			err = onText(text)
		}
		if err != nil {
			return err
		}
	}
	return lines.Err()
}

func relayText(event []byte) (string, error) {
	var parsed struct{ Delta string }
	err := json.Unmarshal(event, &parsed)
	return parsed.Delta, err
}

func completionText(event []byte) (string, error) {
	var parsed struct {
		Choices []struct{ Delta struct{ Content string } }
	}
	if err := json.Unmarshal(event, &parsed); err != nil || len(parsed.Choices) == 0 {
		return "", err
	}
	return parsed.Choices[0].Delta.Content, nil
}
