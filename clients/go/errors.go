package turnwire

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"turnwire.invalid/turnwire/turnwirev1"
)

// ErrClosed is the error of a call on a [Client], or a read of a [TurnStream], after its Close.
var ErrClosed = errors.New("turnwire: closed")

// gRPC reports a string that is not UTF-8, or invalid metadata, as Internal, which is tried again.
var unsendable = regexp.MustCompile(`^(grpc: error while marshaling|header key "|there is an empty key in the header)`)

// Error says that the server refused a call or could not be reached.
type Error struct {
	Code    codes.Code
	Message string
	// Reason is unspecified if the status did not come from turnwire.
	Reason   turnwirev1.ErrorReason
	Metadata map[string]string
	// RetryDelay is how long the server asks the caller to wait, or 0.
	RetryDelay time.Duration

	cause error
}

func (e *Error) Error() string {
	return fmt.Sprintf("turnwire: %s: %s", e.Code, e.Message)
}

// Unwrap gives the token function's error, if that is why the call could not be made again.
func (e *Error) Unwrap() error {
	return e.cause
}

// GRPCStatus lets status.Code see the error's code.
func (e *Error) GRPCStatus() *status.Status {
	return status.New(e.Code, e.Message)
}

// TurnFailedError says that a turn ended without a whole answer.
type TurnFailedError struct {
	// Turn has the outcome, and what the turn did until then.
	Turn *turnwirev1.Turn
}

func (e *TurnFailedError) Error() string {
	outcome := e.Turn.GetOutcome()
	text := "turnwire: the turn ended with " + strings.TrimPrefix(outcome.GetReason().String(), "TURN_END_REASON_")
	if message := outcome.GetError().GetMessage(); message != "" {
		text += ": " + message
	}
	return text
}

// InputRequiredError says that a turn waits for answers that no handler gives.
type InputRequiredError struct {
	// Turn has the requests, in Pending. Send their answers in the session's next request.
	Turn *turnwirev1.Turn
}

func (e *InputRequiredError) Error() string {
	var names []string
	for _, request := range e.Turn.GetPending() {
		names = append(names, cmp.Or(request.Tool, "an interrupt"))
	}
	return "turnwire: the turn waits for answers: " + strings.Join(names, ", ")
}

func fromStatus(s *status.Status) *Error {
	e := &Error{Code: s.Code(), Message: s.Message()}
	if e.Code == codes.Internal && unsendable.MatchString(e.Message) {
		e.Code = codes.InvalidArgument
	} else if e.Code == codes.Canceled {
		// The caller's own cancel is reported as its context's cause, so this stream was reset.
		e.Code = codes.Unavailable
	}
	for _, detail := range s.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			if detail.GetDomain() == "turnwire" {
				e.Reason = turnwirev1.ErrorReason(turnwirev1.ErrorReason_value[detail.GetReason()])
				e.Metadata = detail.GetMetadata()
			}
		case *errdetails.RetryInfo:
			e.RetryDelay = detail.GetRetryDelay().AsDuration()
		}
	}
	return e
}

func (e *Error) isTransient() bool {
	switch e.Code {
	case codes.Internal, codes.Unknown:
		// A broken connection or a proxy can look like any of these.
		return e.Reason == turnwirev1.ErrorReason_ERROR_REASON_UNSPECIFIED
	default:
		return e.Code == codes.Unavailable
	}
}

var unreached = regexp.MustCompile(`Error while dialing|name resolver`)

// wasHungUpOn says that something listens there, and broke off. A TLS server says no more to plain text.
func (e *Error) wasHungUpOn() bool {
	return e.isTransient() && e.Reason == turnwirev1.ErrorReason_ERROR_REASON_UNSPECIFIED && !unreached.MatchString(e.Message)
}
