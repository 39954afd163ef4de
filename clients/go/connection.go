package turnwire

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"turnwire.invalid/turnwire/turnwirev1"
)

const (
	// Until a server has answered once, a failure more likely means a wrong address than an outage.
	firstContactTimeout = 3 * time.Second
	firstDelay          = 20 * time.Millisecond
	longestDelay        = 2 * time.Second
)

var (
	errSilent   = errors.New("went silent")
	errNoToken  = errors.New("turnwire: getting a token")
	errBadToken = errors.New("turnwire: the token must be printable ASCII, without spaces or line breaks")
)

// patient is the call option that sets retries.patient.
type patient struct{ grpc.EmptyCallOption }

// connection is the channel to one server, replaced when it goes silent.
type connection struct {
	settings
	address     string
	hasAnswered atomic.Bool

	mu      sync.Mutex // Guards channel and closed.
	channel *grpc.ClientConn
	closed  bool
}

func (c *connection) current() (*grpc.ClientConn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	var err error
	if c.channel == nil {
		c.channel, err = grpc.NewClient(c.address, append([]grpc.DialOption{
			grpc.WithTransportCredentials(c.transport),
			// The server's operator decides how large a frame is.
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: firstDelay, Multiplier: 2, Jitter: 0.2, MaxDelay: time.Second},
				MinConnectTimeout: c.answerTimeout,
			}),
		}, c.dialOptions...)...)
	}
	return c.channel, err
}

func (c *connection) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	channel := c.channel
	c.channel, c.closed = nil, true
	if channel == nil {
		return nil
	}
	return channel.Close()
}

func (c *connection) authorize(ctx context.Context) (context.Context, error) {
	token := c.token
	if c.renewToken != nil {
		var err error
		if token, err = c.renewToken(ctx); err != nil {
			return nil, fmt.Errorf("%w: %w", errNoToken, err)
		}
	}
	if !printable.MatchString(token) {
		return nil, errBadToken
	}
	if token == "" {
		return ctx, nil
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token), nil
}

// explain gives the error to report for a call on channel that failed under ctx.
func (c *connection) explain(ctx context.Context, channel *grpc.ClientConn, err error) error {
	cause := context.Cause(ctx)
	if cause == nil {
		failure := fromStatus(status.Convert(err))
		if !c.hasAnswered.Load() && c.transport.Info().SecurityProtocol == "insecure" && failure.wasHungUpOn() {
			failure.Message += " (if the server uses TLS, turn it on in the client)"
		}
		return failure
	}
	if cause != errSilent {
		return cause
	}
	// gRPC would go on using a connection that died without a word. Its other calls attach again.
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.channel == channel {
		c.channel = nil
		go channel.Close()
	}
	return &Error{Code: codes.Unavailable, Message: "the server at " + c.address + " went silent"}
}

// Invoke makes a unary call, again if need be.
func (c *connection) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	retries := retries{connection: c, patient: slices.Contains(options, grpc.CallOption(patient{}))}
	if listing, ok := request.(interface{ GetPageToken() string }); ok && listing.GetPageToken() != "" {
		retries.patient = true
	}
	for {
		err := c.invokeOnce(ctx, method, request, reply, options)
		if err == nil {
			c.hasAnswered.Store(true)
			return nil
		}
		switch request := request.(type) {
		case *turnwirev1.CancelTurnRequest:
			// Without an id, a second attempt could hit the session's next turn.
			if request.GetTurnId() == "" {
				return err
			}
		case *turnwirev1.DeleteSessionRequest:
			// An attempt whose answer was lost has done the work already.
			if retries.failures > 0 && status.Code(err) == codes.NotFound {
				return nil
			}
		}
		if err := retries.wait(ctx, err); err != nil {
			return err
		}
	}
}

func (c *connection) invokeOnce(ctx context.Context, method string, request, reply any, options []grpc.CallOption) error {
	channel, err := c.current()
	if err != nil {
		return err
	}
	if ctx, err = c.authorize(ctx); err != nil {
		return err
	}
	// A timer and not a deadline, which the server would learn of and could report first.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(c.answerTimeout, func() { cancel(errSilent) }).Stop()
	if err := channel.Invoke(ctx, method, request, reply, options...); err != nil {
		return c.explain(ctx, channel, err)
	}
	return nil
}

// NewStream opens a raw stream, which is not resumed.
func (c *connection) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	channel, err := c.current()
	if err != nil {
		return nil, err
	}
	if ctx, err = c.authorize(ctx); err != nil {
		return nil, err
	}
	return channel.NewStream(ctx, desc, method, options...)
}

// retries paces the attempts at one call: at once, then ever more slowly, then no more.
type retries struct {
	connection *connection
	patient    bool // Work is under way, so a full server is waited for rather than reported.
	failures   int
	since      time.Time
}

// wait returns nil when it is time for another attempt, or else the error to give up with.
func (r *retries) wait(ctx context.Context, err error) error {
	// An attempt that broke may have started a turn too.
	if errors.Is(err, errNoToken) && (r.patient || r.failures > 0) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		err = &Error{Code: codes.Unavailable, Message: strings.TrimPrefix(err.Error(), "turnwire: "), cause: err}
	}
	if r.failures == 0 {
		r.since = time.Now()
	}
	timeout := r.connection.reconnectTimeout
	if !r.connection.hasAnswered.Load() {
		timeout = min(timeout, firstContactTimeout)
	}
	left := timeout - time.Since(r.since)
	refusal, ok := errors.AsType[*Error](err)
	if !ok || left <= 0 {
		return err
	}
	var asked time.Duration
	if r.patient {
		asked = refusal.RetryDelay
	}
	renewable := refusal.Reason == turnwirev1.ErrorReason_ERROR_REASON_TOKEN_EXPIRED && r.connection.renewToken != nil
	if !refusal.isTransient() && asked == 0 && !renewable {
		return err
	}
	delay := min(firstDelay*(1<<min(r.failures, 10)-1), longestDelay)
	r.failures++
	select {
	case <-time.After(min(delay-rand.N(delay/2+1)+asked, left)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
