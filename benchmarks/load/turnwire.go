package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"turnwire.invalid/turnwire/turnwirev1"
)

type turnwireClient struct {
	connections []*grpc.ClientConn
	service     turnwirev1.ChatServiceClient
	session     string
	lastSeq     atomic.Uint32
	watched     []atomic.Uint32 // how far each watcher has read without a gap
}

func dialTurnwire(job Job) (client, error) {
	c := &turnwireClient{session: job.Session, watched: make([]atomic.Uint32, job.Watchers)}
	service, err := c.connect(job)
	c.service = service
	for index := range job.Watchers {
		if err == nil && index%job.StreamsPerConnection == 0 {
			service, err = c.connect(job)
		}
		if err == nil {
			go c.watch(service, &c.watched[index])
		}
	}
	return c, err
}

func (c *turnwireClient) connect(job Job) (turnwirev1.ChatServiceClient, error) {
	connection, err := dialGRPC(job)
	c.connections = append(c.connections, connection)
	return turnwirev1.NewChatServiceClient(connection), err
}

// watch stops at an error or a gap, which close then reports.
func (c *turnwireClient) watch(service turnwirev1.ChatServiceClient, seq *atomic.Uint32) {
	request := &turnwirev1.WatchRequest{SessionId: c.session, Follow: true}
	stream, err := service.Watch(context.Background(), request)
	for err == nil {
		var frame *turnwirev1.WatchResponse
		frame, err = stream.Recv()
		for _, event := range frame.GetEvents() {
			if !seq.CompareAndSwap(event.Seq-1, event.Seq) {
				return
			}
		}
	}
}

func (c *turnwireClient) close() (err error) {
	deadline := now() + patience
	for index := range c.watched {
		for c.watched[index].Load() < c.lastSeq.Load() && err == nil {
			if time.Sleep(time.Millisecond); now() > deadline {
				err = fmt.Errorf("a watcher stopped at event %d of %d", c.watched[index].Load(), c.lastSeq.Load())
			}
		}
	}
	for _, connection := range c.connections {
		err = errors.Join(err, connection.Close())
	}
	return err
}

func (c *turnwireClient) chat(ctx context.Context, message string, onText func(string) error) error {
	// The client libraries always send a request id, and the server pays to store it.
	request := &turnwirev1.ChatRequest{Message: message, RequestId: rand.Text(), SessionId: c.session}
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
				c.lastSeq.Store(event.Seq)
			}
		}
	}
}
