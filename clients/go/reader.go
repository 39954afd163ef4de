package turnwire

import (
	"context"
	"io"
	"iter"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"turnwire.invalid/turnwire/turnwirev1"
)

// A call that held for this long was a success, even if it had nothing to say.
const steady = time.Second

// reader is a position in a session. It attaches again from there whenever its call breaks.
type reader struct {
	ctx        context.Context
	connection *connection
	position   *turnwirev1.WatchRequest
	// chat, if set, is the request to send for as long as the position names no turn.
	chat        *turnwirev1.ChatRequest
	name        atomic.Pointer[turnName] // For other goroutines, which may not read position.
	hasAttached bool
	retries     retries
	call        *call
	unread      []*turnwirev1.StreamEvent
	ended       bool // The last event has been received.
	settled     bool // That event asks for no answers.
	err         error
}

type turnName struct {
	sessionID, turnID string
	joined            bool // The request steers a turn that another one started.
}

// call is one attempt at a stream.
type call struct {
	ctx        context.Context
	cancel     context.CancelCauseFunc
	channel    *grpc.ClientConn
	stream     grpc.ClientStream
	watchdog   *time.Timer
	silence    time.Duration
	attachedAt time.Time
}

func newReader(ctx context.Context, c *connection, position *turnwirev1.WatchRequest) *reader {
	r := &reader{ctx: ctx, connection: c, position: position, retries: retries{connection: c}}
	r.setName(turnName{sessionID: position.SessionId, turnID: position.TurnId})
	return r
}

func (c *connection) watch(ctx context.Context, request *turnwirev1.WatchRequest, patient bool) iter.Seq2[*turnwirev1.StreamEvent, error] {
	return func(yield func(*turnwirev1.StreamEvent, error) bool) {
		r := newReader(ctx, c, proto.CloneOf(request))
		r.retries.patient = patient
		defer r.hangUp()
		for {
			event, err := r.next()
			if (event == nil && err == nil) || !yield(event, err) || err != nil {
				return
			}
		}
	}
}

func (r *reader) setName(name turnName) {
	r.position.SessionId, r.position.TurnId = name.sessionID, name.turnID
	r.name.Store(&name)
}

func (r *reader) unnamed() bool {
	return r.chat != nil && r.position.TurnId == ""
}

// next gives the next event of a known kind, or nil after the last.
func (r *reader) next() (*turnwirev1.StreamEvent, error) {
	for {
		for len(r.unread) > 0 {
			event := r.unread[0]
			r.unread = r.unread[1:]
			if _, known := turnwirev1.StreamKind_name[int32(event.Kind)]; known && event.Kind != 0 {
				return event, nil
			}
		}
		if r.err != nil || (r.ended && r.call == nil) {
			return nil, r.err
		}
		r.step()
	}
}

// step attaches, or reads a frame, or fails to and waits for the next attempt.
func (r *reader) step() {
	var err error
	if r.call == nil {
		err = r.attach()
	} else {
		err = r.receive()
	}
	if err == nil {
		return
	}
	if err == io.EOF && r.unnamed() && r.chat.AfterSeq > 1 {
		// A repeat from its turn's end has no event to name a steer's turn. So read it again.
		r.chat.AfterSeq = 1
		r.hangUp()
		return
	}
	r.ended = r.ended || err == io.EOF
	if call := r.call; call != nil && !r.ended {
		err = r.connection.explain(call.ctx, call.channel, err)
		if !call.attachedAt.IsZero() && time.Since(call.attachedAt) > steady {
			r.retries.failures = 0
		}
	}
	r.hangUp()
	if !r.ended {
		r.err = r.retries.wait(r.ctx, err)
	}
}

func (r *reader) attach() error {
	channel, err := r.connection.current()
	if err != nil {
		return err
	}
	ctx, err := r.connection.authorize(r.ctx)
	if err != nil {
		return err
	}
	c := &call{channel: channel, silence: r.connection.answerTimeout}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.watchdog = time.AfterFunc(c.silence, func() { c.cancel(errSilent) })
	defer c.watchdog.Stop()
	r.call = c

	// Once the turn has a name, Watch spares sending the message and its attachments again.
	if stub := turnwirev1.NewChatServiceClient(channel); r.unnamed() {
		c.stream, err = stub.Chat(c.ctx, r.chat)
	} else {
		c.stream, err = stub.Watch(c.ctx, r.position)
	}
	if err == io.EOF {
		return io.ErrUnexpectedEOF // Of sending, which must not pass for the stream's end.
	} else if err != nil {
		return err
	}
	headers, err := c.stream.Header()
	if err != nil {
		return err
	}
	heartbeat, err := strconv.Atoi(header(headers, "turnwire-heartbeat-ms"))
	if err != nil {
		return r.receive() // A refusal has no headers. Reading gives it.
	}
	c.silence = 2*time.Duration(heartbeat)*time.Millisecond + time.Second
	c.attachedAt = time.Now()
	r.connection.hasAnswered.Store(true)
	r.hasAttached, r.retries.patient = true, true
	if r.unnamed() {
		r.setName(turnName{sessionID: header(headers, "turnwire-session-id"), turnID: header(headers, "turnwire-turn-id")})
	}
	return nil
}

func (r *reader) receive() error {
	var frame turnwirev1.WatchResponse // ChatResponse is the same on the wire.
	r.call.watchdog.Reset(r.call.silence)
	err := r.call.stream.RecvMsg(&frame)
	r.call.watchdog.Stop()
	if err != nil {
		return err
	}
	r.retries.failures = 0
	if len(frame.Events) == 0 {
		return nil
	}
	first, last := frame.Events[0], frame.Events[len(frame.Events)-1]
	if r.unnamed() {
		r.setName(turnName{first.SessionId, first.TurnId, first.Kind != turnwirev1.StreamKind_STREAM_KIND_TURN_START})
	}
	r.ended = r.position.TurnId != "" && last.Kind == turnwirev1.StreamKind_STREAM_KIND_TURN_END
	r.settled = r.ended && last.GetOutcome().GetReason() != turnwirev1.TurnEndReason_TURN_END_REASON_INPUT_REQUIRED
	if first.Seq > r.position.AfterSeq {
		r.unread, r.position.AfterSeq, r.position.AfterTurnId = frame.Events, last.Seq, last.TurnId
	}
	return nil
}

func (r *reader) hangUp() {
	if r.call != nil {
		r.call.cancel(nil)
		r.call = nil
	}
}

func header(headers metadata.MD, name string) string {
	if values := headers[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}
