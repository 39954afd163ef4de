// Package turnwire is a client that gives each event once, however often its connection drops.
//
// The messages and the raw stubs, which are enough on their own, are in package turnwirev1.
package turnwire

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"iter"
	"regexp"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"turnwire.invalid/turnwire/turnwirev1"
)

// Client talks to one server, and is safe for concurrent use.
type Client struct {
	// ChatServiceClient gives the unary calls, such as GetTurn and ListSessions. They are made
	// again when the connection breaks, and they fail with an [*Error].
	turnwirev1.ChatServiceClient

	connection *connection
}

// Option changes how a [Client] connects.
type Option func(*settings)

type settings struct {
	token            string
	renewToken       func(context.Context) (string, error)
	transport        credentials.TransportCredentials
	reconnectTimeout time.Duration
	answerTimeout    time.Duration
	dialOptions      []grpc.DialOption
}

// WithToken sends a bearer token with every call. For a server on another machine it also turns
// TLS on, unless [WithoutTLS] is given.
func WithToken(token string) Option {
	return func(s *settings) { s.token = token }
}

// WithTokenFunc is like [WithToken], but asks for the token at every attempt, so a stream outlasts
// its expiry. It can be called concurrently.
func WithTokenFunc(token func(context.Context) (string, error)) Option {
	return func(s *settings) { s.renewToken = token }
}

// WithTLS turns TLS on. A nil config trusts the system's roots.
func WithTLS(config *tls.Config) Option {
	return func(s *settings) { s.transport = credentials.NewTLS(config) }
}

// WithoutTLS sends everything in the clear, a token too.
func WithoutTLS() Option {
	return func(s *settings) { s.transport = insecure.NewCredentials() }
}

// WithReconnectTimeout says for how long a broken call is made again. The default is a minute.
func WithReconnectTimeout(timeout time.Duration) Option {
	return func(s *settings) { s.reconnectTimeout = timeout }
}

// WithAnswerTimeout says when a call with no answer yet counts as broken. The default is 30s.
func WithAnswerTimeout(timeout time.Duration) Option {
	return func(s *settings) { s.answerTimeout = timeout }
}

// WithDialOptions passes further options to gRPC, such as interceptors.
func WithDialOptions(options ...grpc.DialOption) Option {
	return func(s *settings) { s.dialOptions = append(s.dialOptions, options...) }
}

var (
	loopback  = regexp.MustCompile(`^((localhost|127(\.\d+){3}|\[::1\]):\d+|unix:.*)$`)
	printable = regexp.MustCompile(`^[!-~]*$`)
)

// NewClient makes a client for the server at host:port. It connects on the first call.
func NewClient(address string, options ...Option) (*Client, error) {
	s := settings{reconnectTimeout: time.Minute, answerTimeout: 30 * time.Second}
	for _, option := range options {
		option(&s)
	}
	if !printable.MatchString(s.token) {
		return nil, errBadToken
	}
	if s.transport == nil {
		s.transport = insecure.NewCredentials()
		if (s.token != "" || s.renewToken != nil) && !loopback.MatchString(address) {
			s.transport = credentials.NewTLS(nil)
		}
	}
	c := &connection{settings: s, address: address}
	if _, err := c.current(); err != nil {
		return nil, err
	}
	return &Client{ChatServiceClient: turnwirev1.NewChatServiceClient(c), connection: c}, nil
}

// Close ends the client's calls with [ErrClosed]. Their turns go on.
func (c *Client) Close() error {
	return c.connection.close()
}

// Ask runs a turn and returns it. Its errors are those of [TurnStream.Result].
func (c *Client) Ask(ctx context.Context, request *turnwirev1.ChatRequest, options ...ChatOption) (*turnwirev1.Turn, error) {
	stream, err := c.Chat(ctx, request, options...)
	if err != nil {
		return nil, err
	}
	return stream.Result()
}

// Watch reads a session's stored events, one turn to its end, or all that follows. An error is
// the last item. Leaving the loop or ending ctx never cancels a turn.
func (c *Client) Watch(ctx context.Context, request *turnwirev1.WatchRequest) iter.Seq2[*turnwirev1.StreamEvent, error] {
	return c.connection.watch(ctx, request, false)
}

// ForkSession copies a session up to the end of a turn.
func (c *Client) ForkSession(ctx context.Context, request *turnwirev1.ForkSessionRequest, options ...grpc.CallOption) (*turnwirev1.ForkSessionResponse, error) {
	if request.GetNewSessionId() != "" {
		return c.ChatServiceClient.ForkSession(ctx, request, options...)
	}
	// With an id made here, a second attempt cannot make a second copy.
	request = proto.CloneOf(request)
	request.NewSessionId = rand.Text()
	reply, err := c.ChatServiceClient.ForkSession(ctx, request, options...)
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Reason != turnwirev1.ErrorReason_ERROR_REASON_SESSION_EXISTS {
		return reply, err
	}
	for listing := new(turnwirev1.ListSessionsRequest); ; {
		page, listErr := c.ListSessions(ctx, listing, options...)
		for _, session := range page.GetSessions() {
			if session.SessionId == request.NewSessionId {
				return &turnwirev1.ForkSessionResponse{Session: session}, nil
			}
		}
		if listing.PageToken = page.GetNextPageToken(); listing.PageToken == "" {
			return nil, errors.Join(listErr, err)
		}
	}
}
