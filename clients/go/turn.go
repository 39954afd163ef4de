package turnwire

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"turnwire.invalid/turnwire/turnwirev1"
)

// How long a caller that has left waits for its turn to be cancelled.
const cancelTimeout = 5 * time.Second

// ChatOption changes one call of [Client.Chat] or [Client.Ask].
type ChatOption func(*TurnStream)

// Detach lets the turn go on when its context ends or its stream is closed.
func Detach() ChatOption {
	return func(t *TurnStream) { t.detach = true }
}

// TurnStream is one running turn. One goroutine may read it, and any may Cancel or Close it.
type TurnStream struct {
	SessionID string
	TurnID    string
	RequestID string

	client   *Client
	ctx      context.Context // The caller's.
	detach   bool
	reader   *reader
	answer   answer
	hangUp   context.CancelCauseFunc
	admitted chan struct{} // Closed once the ids are set, or never will be.
	over     atomic.Bool   // The turn has ended, or is out of reach.
	leave    func() error  // Runs once.
	unwatch  func() bool
}

// Chat starts a turn, and returns once the server has stored the message. If ctx ends or the
// stream is closed before the turn ends, the turn is cancelled, unless [Detach] is given.
func (c *Client) Chat(ctx context.Context, request *turnwirev1.ChatRequest, options ...ChatOption) (*TurnStream, error) {
	if request.GetOnDisconnect() == turnwirev1.OnDisconnect_ON_DISCONNECT_CANCEL {
		return nil, errors.New("turnwire: on_disconnect would cancel a turn that this client can resume")
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	request = proto.CloneOf(request)
	if request.RequestId == "" {
		request.RequestId = rand.Text()
	}
	t := &TurnStream{RequestID: request.RequestId, client: c, ctx: ctx, admitted: make(chan struct{})}
	for _, option := range options {
		option(t)
	}

	// Only the headers name the turn, so the call must outlive a caller who leaves before them.
	callCtx, hangUp := context.WithCancelCause(context.WithoutCancel(ctx))
	r := newReader(callCtx, c.connection, &turnwirev1.WatchRequest{AfterSeq: request.AfterSeq})
	r.chat = func() *turnwirev1.ChatRequest {
		if ctx.Err() != nil {
			// This can find the turn, but not start it.
			request.AfterSeq = max(request.AfterSeq, 1)
		}
		return request
	}
	t.reader, t.hangUp, t.leave = r, hangUp, sync.OnceValue(t.cancelUnlessOver)
	t.unwatch = context.AfterFunc(ctx, func() { _ = t.leave() }) // Close reports the error.

	for r.position.TurnId == "" && r.err == nil && !r.ended {
		r.step()
	}
	t.SessionID, t.TurnID = r.position.SessionId, r.position.TurnId
	close(t.admitted)
	if r.err != nil || ctx.Err() != nil {
		return nil, t.fail(r.err)
	}
	return t, nil
}

// Events gives the turn's events, each once and in order. An error is the last item. After a
// break, another loop goes on from the next event.
func (t *TurnStream) Events() iter.Seq2[*turnwirev1.StreamEvent, error] {
	return func(yield func(*turnwirev1.StreamEvent, error) bool) {
		for {
			event, err := t.reader.next()
			if t.reader.ended || err != nil && t.reader.ctx.Err() == nil {
				t.over.Store(true)
			}
			if event == nil && err == nil {
				_ = t.Close() // There is nothing to cancel, so it cannot fail.
				return
			}
			if err != nil || t.ctx.Err() != nil {
				yield(nil, t.fail(err))
				return
			}
			if !yield(event, nil) {
				return
			}
		}
	}
}

// Result reads on to the end and fetches the turn. Unless the agent finished, the error is a
// [*TurnFailedError].
func (t *TurnStream) Result() (*turnwirev1.Turn, error) {
	for _, err := range t.Events() {
		if err != nil {
			return nil, err
		}
	}
	reply, err := t.client.GetTurn(t.ctx, &turnwirev1.GetTurnRequest{SessionId: t.SessionID, TurnId: t.TurnID})
	if err != nil {
		return nil, err
	}
	switch reply.GetTurn().GetOutcome().GetReason() {
	case turnwirev1.TurnEndReason_TURN_END_REASON_COMPLETED, turnwirev1.TurnEndReason_TURN_END_REASON_TOOL_TERMINATED:
		return reply.GetTurn(), nil
	default:
		return nil, &TurnFailedError{Turn: reply.GetTurn()}
	}
}

// Cancel stops the turn. Its closing events can still be read.
func (t *TurnStream) Cancel(ctx context.Context) (*turnwirev1.Outcome, error) {
	reply, err := t.client.CancelTurn(ctx, &turnwirev1.CancelTurnRequest{SessionId: t.SessionID, TurnId: t.TurnID})
	return reply.GetOutcome(), err
}

// Close releases the stream and, unless it is detached, cancels a turn that has not ended. It
// fails only if that turn may still be running.
func (t *TurnStream) Close() error {
	t.unwatch()
	return t.leave()
}

// fail closes the stream and gives the error to report, in which the caller's own reason comes first.
func (t *TurnStream) fail(err error) error {
	if t.ctx.Err() != nil {
		err = context.Cause(t.ctx)
	}
	if closeErr := t.Close(); closeErr != nil {
		return errors.Join(err, closeErr)
	}
	return err
}

func (t *TurnStream) cancelUnlessOver() error {
	ctx, stop := context.WithTimeout(context.WithoutCancel(t.ctx), cancelTimeout)
	defer stop()
	if !t.detach {
		select {
		case <-t.admitted:
		case <-ctx.Done():
		}
	}
	t.hangUp(ErrClosed)
	<-t.admitted
	if t.detach || t.over.Load() || t.TurnID == "" {
		return nil
	}
	if _, err := t.Cancel(ctx); err != nil && status.Code(err) != codes.NotFound {
		return fmt.Errorf("turnwire: turn %s could not be cancelled, and may still be running: %w", t.TurnID, err)
	}
	return nil
}
