package turnwire

import (
	"context"
	"io"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"turnwire.invalid/turnwire/turnwirev1"
)

// A call that held for this long was a success, even if it had nothing to say.
const steady = time.Second

// reader is a position in a session. It attaches again from there whenever its call breaks.
type reader struct {
	ctx        context.Context
	connection *connection
	position   *turnwirev1.WatchRequest
	// chat, if set, gives the request to send for as long as the position names no turn.
	chat    func() *turnwirev1.ChatRequest
	retries retries
	call    *call
	unread  []*turnwirev1.StreamEvent
	ended   bool // The last event has been received.
	err     error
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
	return &reader{ctx: ctx, connection: c, position: position, retries: retries{connection: c}}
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
	c := &call{channel: channel, silence: r.connection.answerTimeout}
	c.ctx, c.cancel = context.WithCancelCause(r.connection.authorize(r.ctx))
	c.watchdog = time.AfterFunc(c.silence, func() { c.cancel(errSilent) })
	defer c.watchdog.Stop()
	r.call = c

	// Once the turn has a name, Watch spares sending the message and its attachments again.
	starting := r.chat != nil && r.position.TurnId == ""
	if stub := turnwirev1.NewChatServiceClient(channel); starting {
		c.stream, err = stub.Chat(c.ctx, r.chat())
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
	if starting {
		r.position.SessionId = header(headers, "turnwire-session-id")
		r.position.TurnId = header(headers, "turnwire-turn-id")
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
	if r.unread = frame.Events; len(r.unread) > 0 {
		last := r.unread[len(r.unread)-1]
		r.position.AfterSeq = last.Seq
		r.ended = r.position.TurnId != "" && last.Kind == turnwirev1.StreamKind_STREAM_KIND_TURN_END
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
