package turnwire

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"sync"

	"google.golang.org/protobuf/proto"

	"turnwire.invalid/turnwire/turnwirev1"
)

var errCancelled = errors.New("turnwire: the turn was cancelled")

// ChatOption changes one call of [Client.Chat] or [Client.Ask].
type ChatOption func(*TurnStream)

// Detach lets the turn go on when its context ends or its stream is closed.
func Detach() ChatOption {
	return func(t *TurnStream) { t.detach = true }
}

// TurnStream is a running turn, and the turns in which its handlers answer it. One goroutine may
// read it, and any may Cancel or Close it.
type TurnStream struct {
	connection *connection
	ctx        context.Context // The caller's.
	requestID  string
	detach     bool
	handlers   handlers

	// These belong to the goroutine that reads.
	answer   answer
	finished *turnwirev1.Turn // The last turn, if it has been fetched.
	err      error

	mu           sync.Mutex // Guards the rest.
	current      *exchange
	stopped      error // Why no more is to be answered.
	stopHandlers context.CancelCauseFunc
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
	t := &TurnStream{connection: c.connection, ctx: ctx, requestID: request.RequestId}
	t.answer.byID = map[string]*textStream{}
	for _, option := range options {
		option(t)
	}
	t.handlers.declare(request)
	t.current = t.newExchange(&turnwirev1.WatchRequest{AfterSeq: request.AfterSeq}, request, "")
	if err := t.current.admit(); err != nil {
		return nil, err
	}
	return t, nil
}

// SessionID names the turn's session.
func (t *TurnStream) SessionID() string { return t.exchange().reader.name.Load().sessionID }

// TurnID names the turn that is being read. A steer has none until its first event.
func (t *TurnStream) TurnID() string { return t.exchange().reader.name.Load().turnID }

// RequestID is the one under which the request can be sent again.
func (t *TurnStream) RequestID() string { return t.requestID }

// Events gives the events, each once and in order, and runs the handlers when they are needed. An
// error is the last item. After a break, another loop goes on from the next event.
func (t *TurnStream) Events() iter.Seq2[*turnwirev1.StreamEvent, error] {
	return func(yield func(*turnwirev1.StreamEvent, error) bool) {
		for e := t.exchange(); t.err == nil; {
			event, err := e.next()
			if event != nil {
				if !yield(event, nil) {
					return
				}
				continue
			}
			if t.err = err; err == nil {
				if e, t.err = t.goOn(e); e == nil && t.err == nil {
					return
				}
			}
		}
		yield(nil, t.err)
	}
}

// Result reads on to the end and fetches the last turn. If that waits for answers, the error is an
// [*InputRequiredError]. Otherwise, unless the agent finished, it is a [*TurnFailedError].
func (t *TurnStream) Result() (*turnwirev1.Turn, error) {
	for _, err := range t.Events() {
		if err != nil {
			return nil, err
		}
	}
	turn := t.finished
	if turn == nil {
		var err error
		if turn, err = t.exchange().fetch(t.ctx); err != nil {
			return nil, err
		}
	}
	switch turn.GetOutcome().GetReason() {
	case turnwirev1.TurnEndReason_TURN_END_REASON_COMPLETED, turnwirev1.TurnEndReason_TURN_END_REASON_TOOL_TERMINATED:
		return turn, nil
	case turnwirev1.TurnEndReason_TURN_END_REASON_INPUT_REQUIRED:
		return nil, &InputRequiredError{Turn: turn}
	default:
		return nil, &TurnFailedError{Turn: turn}
	}
}

// Cancel stops the turn and its handlers. Its closing events can still be read.
func (t *TurnStream) Cancel(ctx context.Context) (*turnwirev1.Outcome, error) {
	return t.stop(errCancelled).cancel(ctx)
}

// Close releases the stream and, unless it is detached, cancels a turn that has not ended. It
// fails only if that turn may still be running.
func (t *TurnStream) Close() error {
	return t.stop(ErrClosed).close()
}

func (t *TurnStream) exchange() *exchange {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current
}

// stop gives the exchange after which there will be no other.
func (t *TurnStream) stop(cause error) *exchange {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = cause
	if t.stopHandlers != nil {
		t.stopHandlers(cause)
	}
	return t.current
}

// goOn gives the exchange that answers one that has ended, or nil if there is to be none.
func (t *TurnStream) goOn(ended *exchange) (*exchange, error) {
	// A turn that a steer has joined is answered by whoever started it.
	if t.handlers.empty() || ended.reader.name.Load().joined || t.finished != nil {
		return nil, ended.close()
	}
	ctx, stop := context.WithCancelCause(t.ctx)
	defer stop(nil)
	t.mu.Lock()
	if t.stopHandlers = stop; t.stopped != nil {
		stop(t.stopped)
	}
	t.mu.Unlock()

	position, request, err := t.plan(ctx, ended)

	t.mu.Lock()
	if t.stopped != nil || err != nil || position == nil {
		stopped := t.stopped
		t.mu.Unlock()
		// Unless the caller stopped the handlers, there is nothing to cancel.
		if stopped == nil && t.ctx.Err() == nil {
			ended.over.Store(true)
		}
		if err == nil || stopped == errCancelled {
			return nil, ended.close()
		}
		return nil, ended.fail(err)
	}
	ended.over.Store(true)
	next := t.newExchange(position, request, t.finished.TurnId)
	next.reader.retries.patient = true
	t.current, t.finished = next, nil
	t.mu.Unlock()
	_ = ended.close() // If it had a cancel to fail, the caller has left and next says so.
	return next, next.admit()
}

// plan says where to read on, if anywhere, and with what request if the turn is not yet answered.
func (t *TurnStream) plan(ctx context.Context, ended *exchange) (*turnwirev1.WatchRequest, *turnwirev1.ChatRequest, error) {
	turn, err := ended.fetch(ctx)
	if t.finished = turn; err != nil || !isPaused(turn) || !t.handlers.cover(turn.Pending) {
		return nil, nil, err
	}
	// Any process that picks this turn up makes the same id, and so can see that it is answered.
	requestID := "answers:" + turn.TurnId
	position := &turnwirev1.WatchRequest{SessionId: turn.SessionId, AfterSeq: max(ended.reader.position.AfterSeq, turn.LastSeq)}
	for event, err := range t.connection.watch(ctx, &turnwirev1.WatchRequest{SessionId: turn.SessionId, AfterSeq: turn.LastSeq}, true) {
		if message := event.GetUserMessage(); message.GetRequestId() == requestID {
			position.TurnId = event.TurnId
			return position, nil, nil
		} else if message != nil || err != nil {
			return nil, nil, err
		}
	}
	answers, err := t.handlers.answer(ctx, turn.Pending)
	return position, &turnwirev1.ChatRequest{SessionId: turn.SessionId, RequestId: requestID, Answers: answers}, err
}
