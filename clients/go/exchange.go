package turnwire

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"turnwire.invalid/turnwire/turnwirev1"
)

// How long a caller that has left waits for its turn to be cancelled.
const cancelTimeout = 5 * time.Second

// exchange is one request and its turn: admitted, read, and cancelled if the caller leaves.
type exchange struct {
	ctx         context.Context // The caller's.
	detach      bool
	hasHandlers bool
	answersTo   string // The paused turn that the request answers.
	reader      *reader
	hangUp      context.CancelCauseFunc
	admitted    chan struct{} // Closed once the server has the request, or never will.
	over        atomic.Bool   // The turn has ended and is owed no answers, or is out of reach.
	leave       func() error  // Runs once.
	unwatch     func() bool
}

// newExchange sends request, or if that is nil reads the turn at position. admit must follow.
func (t *TurnStream) newExchange(position *turnwirev1.WatchRequest, request *turnwirev1.ChatRequest, answersTo string) *exchange {
	ctx := t.ctx
	e := &exchange{ctx: ctx, detach: t.detach, hasHandlers: !t.handlers.empty(), answersTo: answersTo, admitted: make(chan struct{})}
	// Only the headers name the turn, so the call must outlive a caller who leaves before them.
	callCtx, hangUp := context.WithCancelCause(context.WithoutCancel(ctx))
	e.reader, e.hangUp, e.leave = newReader(callCtx, t.connection, position), hangUp, sync.OnceValue(e.cancelUnlessOver)
	e.reader.chat = request
	e.unwatch = context.AfterFunc(ctx, func() { _ = e.leave() }) // close reports the error.
	return e
}

func (e *exchange) admit() error {
	r := e.reader
	for !r.hasAttached && r.err == nil && !r.ended {
		if r.chat != nil && e.ctx.Err() != nil {
			// This can find the turn, but not start it.
			r.chat.AfterSeq = max(r.chat.AfterSeq, 1)
		}
		r.step()
	}
	close(e.admitted)
	if r.err != nil || e.ctx.Err() != nil {
		return e.fail(r.err)
	}
	return nil
}

// next gives the turn's next event, or nil after the last. close must follow that.
func (e *exchange) next() (*turnwirev1.StreamEvent, error) {
	event, err := e.reader.next()
	// A turn that is owed answers is cancelled too, since a queue may be waiting for them.
	if e.reader.ended && (!e.hasHandlers || e.reader.settled) || err != nil && e.reader.ctx.Err() == nil {
		e.over.Store(true)
	}
	if event == nil && err == nil {
		return nil, nil
	}
	if err != nil || e.ctx.Err() != nil {
		return nil, e.fail(err)
	}
	return event, nil
}

func (e *exchange) fetch(ctx context.Context) (*turnwirev1.Turn, error) {
	name := e.reader.name.Load()
	reply, err := e.stub().GetTurn(ctx, &turnwirev1.GetTurnRequest{SessionId: name.sessionID, TurnId: name.turnID}, patient{})
	turn := reply.GetTurn()
	if err != nil || !turn.GetTruncated() || !isPaused(turn) {
		return turn, err
	}
	// Requests may have been cut from it, and an answer must cover them all.
	turn.Pending = nil
	for event, err := range e.reader.connection.watch(ctx, &turnwirev1.WatchRequest{SessionId: name.sessionID, TurnId: name.turnID}, true) {
		if err != nil {
			return nil, err
		}
		if request := event.GetInputRequest(); request != nil {
			turn.Pending = append(turn.Pending, request)
		}
	}
	return turn, nil
}

func (e *exchange) cancel(ctx context.Context) (*turnwirev1.Outcome, error) {
	select {
	case <-e.admitted:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	name := e.toCancel()
	if name.turnID == "" {
		return nil, &Error{Code: codes.FailedPrecondition, Message: "the request has not been taken in, so it has no turn to cancel"}
	}
	reply, err := e.stub().CancelTurn(ctx, &turnwirev1.CancelTurnRequest{SessionId: name.sessionID, TurnId: name.turnID}, patient{})
	return reply.GetOutcome(), err
}

// toCancel names the request's turn, or the paused one if the caller left and its answers were lost.
func (e *exchange) toCancel() turnName {
	name := *e.reader.name.Load()
	if name.turnID == "" && e.ctx.Err() != nil {
		name.turnID = e.answersTo
	}
	return name
}

func (e *exchange) stub() turnwirev1.ChatServiceClient {
	return turnwirev1.NewChatServiceClient(e.reader.connection)
}

func (e *exchange) close() error {
	e.unwatch()
	return e.leave()
}

// fail closes the exchange and gives the error to report, in which the caller's own reason comes first.
func (e *exchange) fail(err error) error {
	if e.ctx.Err() != nil {
		err = context.Cause(e.ctx)
	}
	if closeErr := e.close(); closeErr != nil {
		return errors.Join(err, closeErr)
	}
	return err
}

func (e *exchange) cancelUnlessOver() error {
	ctx, stop := context.WithTimeout(context.WithoutCancel(e.ctx), cancelTimeout)
	defer stop()
	if !e.detach {
		select {
		case <-e.admitted:
		case <-ctx.Done():
		}
	}
	e.hangUp(ErrClosed)
	<-e.admitted
	name := e.toCancel()
	if e.detach || e.over.Load() || name.joined || name.turnID == "" {
		return nil
	}
	if _, err := e.cancel(ctx); err != nil && status.Code(err) != codes.NotFound {
		return fmt.Errorf("turnwire: turn %s could not be cancelled, and may still be running: %w", name.turnID, err)
	}
	return nil
}

func isPaused(turn *turnwirev1.Turn) bool {
	return turn.GetOutcome().GetReason() == turnwirev1.TurnEndReason_TURN_END_REASON_INPUT_REQUIRED
}
