// Command driver runs conformance jobs. tests/clients/driver.py describes the protocol.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"turnwire.invalid/turnwire"
	"turnwire.invalid/turnwire/turnwirev1"
)

type job struct {
	Address, Token, Roots, Call, At, Do, Linger string
	Tokens, Handlers                            []string
	Request                                     json.RawMessage
	Metadata                                    map[string]string
	Detach                                      bool
	ReconnectMs, AnswerMs                       time.Duration
}

type report struct {
	Events    []json.RawMessage `json:"events,omitempty"`
	Summaries []*string         `json:"summaries,omitempty"`
	Changes   [][2]string       `json:"changes,omitempty"`
	Turn      json.RawMessage   `json:"turn,omitempty"`
	Session   json.RawMessage   `json:"session,omitempty"`
	Handled   []string          `json:"handled,omitempty"`
	Error     any               `json:"error,omitempty"`
}

func main() {
	input := json.NewDecoder(os.Stdin)
	var jobs []job
	check(input.Decode(&jobs))
	ctx, abort := context.WithCancel(context.Background())
	go func() {
		_ = input.Decode(new(any))
		abort()
	}()
	reports := make([]report, len(jobs))
	var running sync.WaitGroup
	for i, j := range jobs {
		running.Go(func() { reports[i].finish(j.run(ctx, &reports[i])) })
	}
	running.Wait()
	check(json.NewEncoder(os.Stdout).Encode(reports))
}

func (j job) run(ctx context.Context, r *report) error {
	options := []turnwire.Option{
		turnwire.WithToken(j.Token),
		turnwire.WithReconnectTimeout(j.ReconnectMs * time.Millisecond),
		turnwire.WithAnswerTimeout(j.AnswerMs * time.Millisecond),
	}
	if j.Tokens != nil {
		var asked atomic.Int64
		options = append(options, turnwire.WithTokenFunc(func(context.Context) (string, error) {
			if token := j.Tokens[min(int(asked.Add(1)), len(j.Tokens))-1]; token != "" {
				return token, nil
			}
			return "", errHandler
		}))
	}
	if roots := x509.NewCertPool(); roots.AppendCertsFromPEM([]byte(j.Roots)) {
		options = append(options, turnwire.WithTLS(&tls.Config{RootCAs: roots}))
	}
	client, err := turnwire.NewClient(j.Address, options...)
	check(err)
	defer client.Close()
	ctx = metadata.NewOutgoingContext(ctx, metadata.New(j.Metadata))

	switch j.Call {
	case "ask":
		return r.setTurn(client.Ask(ctx, parse(j, &turnwirev1.ChatRequest{}), j.options(r, nil)...))
	case "fork":
		var reply *turnwirev1.ForkSessionResponse
		if reply, err = client.ForkSession(ctx, parse(j, &turnwirev1.ForkSessionRequest{})); err == nil {
			r.Session = toJSON(reply.Session)
		}
	case "cancel":
		_, err = client.CancelTurn(ctx, parse(j, &turnwirev1.CancelTurnRequest{}))
	case "delete":
		_, err = client.DeleteSession(ctx, parse(j, &turnwirev1.DeleteSessionRequest{}))
	case "turns":
		for request := parse(j, &turnwirev1.ListTurnsRequest{}); ; {
			page, err := client.ListTurns(ctx, request)
			if err != nil {
				return err
			}
			if request.PageToken = page.NextPageToken; request.PageToken == "" {
				return r.setTurn(page.Turns[len(page.Turns)-1], nil)
			}
		}
	case "watch":
		for event, err := range client.Watch(ctx, parse(j, &turnwirev1.WatchRequest{})) {
			if err != nil || r.add(event, j) == "leave" {
				return err
			}
		}
	default:
		err = j.chat(ctx, client, r)
	}
	return err
}

func (j job) chat(ctx context.Context, client *turnwire.Client, r *report) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	var turn *turnwire.TurnStream
	linger := abort
	if j.Linger == "cancel" {
		linger = func() {
			_, err := turn.Cancel(ctx)
			check(err)
		}
	}
	turn, err := client.Chat(ctx, parse(j, &turnwirev1.ChatRequest{}), j.options(r, linger)...)
	if err != nil {
		return err
	}
	if j.Call == "text" {
		for change, err := range turn.Text() {
			if err != nil {
				return err
			}
			r.Changes = append(r.Changes, [2]string{change.Text, change.Withdrawn})
		}
	}
	for event, err := range turn.Events() {
		if err != nil {
			return err
		}
		switch r.add(event, j) {
		case "leave":
			return turn.Close()
		case "abort":
			abort()
		case "cancel":
			_, err := turn.Cancel(ctx)
			check(err)
		}
	}
	return r.setTurn(turn.Result())
}

// add records an event, and says what the job wants done at it.
func (r *report) add(event *turnwirev1.StreamEvent, j job) string {
	r.Events = append(r.Events, toJSON(event))
	if event.Kind == turnwirev1.StreamKind_STREAM_KIND_TOOL_EXECUTION_END {
		r.Summaries = append(r.Summaries, event.ResultSummary)
	}
	if event.Kind.String() == "STREAM_KIND_"+j.At {
		return j.Do
	}
	return ""
}

func (r *report) setTurn(turn *turnwirev1.Turn, err error) error {
	if err == nil {
		r.Turn = toJSON(turn)
	}
	return err
}

func (r *report) finish(err error) {
	if refusal, ok := errors.AsType[*turnwire.Error](err); ok {
		r.Error = map[string]any{
			"code": refusal.Code, "reason": refusal.Reason, "metadata": refusal.Metadata,
			"retryMs": refusal.RetryDelay.Milliseconds(), "message": refusal.Message, "noToken": errors.Is(err, errHandler),
		}
	} else if failed, ok := errors.AsType[*turnwire.TurnFailedError](err); ok {
		r.Turn, r.Error = toJSON(failed.Turn), "failed"
	} else if paused, ok := errors.AsType[*turnwire.InputRequiredError](err); ok {
		r.Turn, r.Error = toJSON(paused.Turn), "input"
	} else if errors.Is(err, errHandler) {
		r.Error = "handler"
	} else if errors.Is(err, context.Canceled) {
		r.Error = "aborted"
	} else {
		check(err)
	}
}

func parse[M proto.Message](j job, request M) M {
	check(protojson.Unmarshal(j.Request, request))
	return request
}

func toJSON(message proto.Message) json.RawMessage {
	text, err := protojson.Marshal(message)
	check(err)
	return text
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
