package turnwire_test

// The conformance suite covers behaviour against the real server. These tests are for the race
// detector: they share one client, and one stream, among goroutines.

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"turnwire.invalid/turnwire"
	"turnwire.invalid/turnwire/turnwirev1"
)

const lastSeq = 5

// flakyServer breaks each call after one event. A turn named "quiet" stalls at first instead.
type flakyServer struct {
	turnwirev1.UnimplementedChatServiceServer
	cancelled chan string
}

func (s *flakyServer) Chat(request *turnwirev1.ChatRequest, stream turnwirev1.ChatService_ChatServer) error {
	err := stream.SendHeader(metadata.Pairs(
		"turnwire-session-id", "s", "turnwire-turn-id", request.Message, "turnwire-heartbeat-ms", "1"))
	if request.Message == "quiet" {
		<-stream.Context().Done()
	}
	return errors.Join(err, status.Error(codes.Unavailable, "cut"))
}

func (s *flakyServer) Watch(request *turnwirev1.WatchRequest, stream turnwirev1.ChatService_WatchServer) error {
	event := &turnwirev1.StreamEvent{Seq: request.AfterSeq + 1, Kind: turnwirev1.StreamKind_STREAM_KIND_TEXT_DELTA}
	if event.Seq == lastSeq {
		event.Kind = turnwirev1.StreamKind_STREAM_KIND_TURN_END
	}
	return errors.Join(
		stream.SendHeader(metadata.Pairs("turnwire-heartbeat-ms", "1")),
		stream.Send(&turnwirev1.WatchResponse{Events: []*turnwirev1.StreamEvent{event}}),
		status.Error(codes.Unavailable, "cut"))
}

func (s *flakyServer) CancelTurn(_ context.Context, request *turnwirev1.CancelTurnRequest) (*turnwirev1.CancelTurnResponse, error) {
	s.cancelled <- request.TurnId
	return &turnwirev1.CancelTurnResponse{}, nil
}

func start(t *testing.T) (*turnwire.Client, *flakyServer) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	service, server := &flakyServer{cancelled: make(chan string, 10)}, grpc.NewServer()
	turnwirev1.RegisterChatServiceServer(server, service)
	go server.Serve(listener)
	client, err := turnwire.NewClient(listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close(); server.Stop() })
	return client, service
}

func chat(t *testing.T, ctx context.Context, client *turnwire.Client, message string) *turnwire.TurnStream {
	turn, err := client.Chat(ctx, &turnwirev1.ChatRequest{Message: message})
	if err != nil {
		t.Fatal(err)
	}
	return turn
}

func firstError(turn *turnwire.TurnStream) error {
	for _, err := range turn.Events() {
		if err != nil {
			return err
		}
	}
	return nil
}

func TestTurnsShareAClientWhileItReplacesItsChannel(t *testing.T) {
	client, service := start(t)
	var readers sync.WaitGroup
	for i := range 40 {
		turn := chat(t, t.Context(), client, []string{"quiet", "flaky"}[i%2])
		readers.Go(func() {
			var seq uint32
			for event, err := range turn.Events() {
				if seq++; err != nil || event.Seq != seq {
					t.Errorf("event %d: got %v, %v", seq, event, err)
				}
			}
			if err := turn.Close(); err != nil || seq != lastSeq {
				t.Errorf("closed with %v after %d events", err, seq)
			}
		})
	}
	readers.Wait()
	if len(service.cancelled) > 0 {
		t.Error("a turn that had ended was cancelled")
	}
}

func TestClosingFromManyGoroutinesCancelsOnce(t *testing.T) {
	client, service := start(t)
	turn := chat(t, t.Context(), client, "quiet")
	for range 5 {
		go turn.Close()
	}
	if err := firstError(turn); !errors.Is(err, turnwire.ErrClosed) {
		t.Errorf("got %v", err)
	}
	if len(service.cancelled) != 1 {
		t.Errorf("cancelled %d times", len(service.cancelled))
	}
}

func TestADeadlineCancelsATurnThatNobodyReads(t *testing.T) {
	client, service := start(t)
	ctx, stop := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer stop()
	turn := chat(t, ctx, client, "quiet")
	if id := <-service.cancelled; id != turn.TurnID() {
		t.Errorf("cancelled %q", id)
	}
	if err := firstError(turn); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestClosingTheClientEndsItsStreams(t *testing.T) {
	client, _ := start(t)
	turn := chat(t, t.Context(), client, "quiet")
	go client.Close()
	if err := firstError(turn); !errors.Is(err, turnwire.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestAMessageThatIsNotUTF8IsRefused(t *testing.T) {
	client, _ := start(t)
	_, err := client.Ask(t.Context(), &turnwirev1.ChatRequest{Message: "\xff"})
	if status.Code(err) != codes.InvalidArgument {
		t.Errorf("got %v", err)
	}
}

func TestInvalidMetadataIsRefused(t *testing.T) {
	client, _ := start(t)
	for key, value := range map[string]string{"user": "José", "a b": "c", "": "d"} {
		ctx := metadata.AppendToOutgoingContext(t.Context(), key, value)
		_, streamed := client.Ask(ctx, &turnwirev1.ChatRequest{Message: "hi"})
		_, unary := client.ListAgents(ctx, &turnwirev1.ListAgentsRequest{})
		if status.Code(streamed) != codes.InvalidArgument || status.Code(unary) != codes.InvalidArgument {
			t.Errorf("%q: got %v and %v", key, streamed, unary)
		}
	}
}
