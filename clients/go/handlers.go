package turnwire

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"turnwire.invalid/turnwire/turnwirev1"
)

const (
	// A server's default limit on a request, less room for the request's ids.
	answersRoom = 20<<20 - 1024
	tooLarge    = "The result is too large to send: a turn's answers may have 20 MiB in all."
)

// Tool is a tool that the model can call and this process runs.
type Tool struct {
	Name        string
	Description string
	// Parameters is the JSON Schema of its arguments. Empty means that it takes none.
	Parameters string
	// Run gives a result to be encoded as JSON, or an error for the model to read. The calls of
	// one reply run concurrently.
	Run func(ctx context.Context, call *turnwirev1.InputRequest) (any, error)
}

// NewTool makes a [Tool] of a function whose arguments are decoded from JSON.
func NewTool[Arguments, Result any](name, description, parameters string, run func(context.Context, Arguments) (Result, error)) Tool {
	return Tool{name, description, parameters, func(ctx context.Context, call *turnwirev1.InputRequest) (any, error) {
		var arguments Arguments
		if err := json.Unmarshal([]byte(call.ArgumentsJson), &arguments); err != nil {
			return nil, fmt.Errorf("invalid arguments: %w", err)
		}
		return run(ctx, arguments)
	}}
}

// WithTools declares tools to the model, and runs them when it calls them.
func WithTools(tools ...Tool) ChatOption {
	return func(t *TurnStream) { t.handlers.tools = append(t.handlers.tools, tools...) }
}

// WithApproval says whether one of the server's tools may run. An error declines the call, and
// tells the model why.
func WithApproval(approve func(context.Context, *turnwirev1.InputRequest) (bool, error)) ChatOption {
	return func(t *TurnStream) { t.handlers.approve = approve }
}

// WithInterrupt gives the value with which a graph goes on. An error ends the stream, and leaves
// the turn's requests pending.
func WithInterrupt(resume func(context.Context, *turnwirev1.InputRequest) (any, error)) ChatOption {
	return func(t *TurnStream) { t.handlers.interrupt = resume }
}

type handler = func(context.Context, *turnwirev1.InputRequest) (any, error)

type handlers struct {
	tools     []Tool
	approve   func(context.Context, *turnwirev1.InputRequest) (bool, error)
	interrupt handler
}

func (h *handlers) empty() bool {
	return len(h.tools) == 0 && h.approve == nil && h.interrupt == nil
}

func (h *handlers) declare(request *turnwirev1.ChatRequest) {
	for _, tool := range h.tools {
		request.ClientTools = append(request.ClientTools,
			&turnwirev1.ClientTool{Name: tool.Name, Description: tool.Description, ParametersJson: tool.Parameters})
	}
}

func (h *handlers) cover(pending []*turnwirev1.InputRequest) bool {
	return !slices.ContainsFunc(pending, func(request *turnwirev1.InputRequest) bool { return h.find(request) == nil })
}

func (h *handlers) find(request *turnwirev1.InputRequest) handler {
	switch request.Kind {
	case turnwirev1.InputKind_INPUT_KIND_CLIENT_TOOL:
		if i := slices.IndexFunc(h.tools, func(tool Tool) bool { return tool.Name == request.Tool }); i >= 0 {
			return h.tools[i].Run
		}
	case turnwirev1.InputKind_INPUT_KIND_APPROVAL:
		if h.approve != nil {
			return func(ctx context.Context, request *turnwirev1.InputRequest) (any, error) {
				return h.approve(ctx, request)
			}
		}
	case turnwirev1.InputKind_INPUT_KIND_INTERRUPT:
		return h.interrupt
	}
	return nil
}

// answer asks the questions one by one, as a person may answer them. Tools then run at once.
func (h *handlers) answer(ctx context.Context, pending []*turnwirev1.InputRequest) ([]*turnwirev1.Answer, error) {
	answers := make([]*turnwirev1.Answer, len(pending))
	for i, request := range pending {
		if request.Kind == turnwirev1.InputKind_INPUT_KIND_CLIENT_TOOL || ctx.Err() != nil {
			continue
		}
		var err error
		// The contract has no way to tell a graph of a failure.
		if answers[i], err = h.run(ctx, request); err != nil && request.Kind == turnwirev1.InputKind_INPUT_KIND_INTERRUPT {
			return nil, err
		}
	}
	var running sync.WaitGroup
	for i, request := range pending {
		if answers[i] == nil && ctx.Err() == nil {
			running.Go(func() { answers[i], _ = h.run(ctx, request) })
		}
	}
	running.Wait()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	fit(answers, pending)
	return answers, nil
}

// fit turns the largest results of tools into errors until the answers fit one request.
func fit(answers []*turnwirev1.Answer, pending []*turnwirev1.InputRequest) {
	// With room for its tag and length.
	size := func(answer *turnwirev1.Answer) int { return proto.Size(answer) + 8 }
	excess := -answersRoom
	var results []*turnwirev1.Answer
	for i, answer := range answers {
		excess += size(answer)
		if pending[i].Kind == turnwirev1.InputKind_INPUT_KIND_CLIENT_TOOL {
			results = append(results, answer)
		}
	}
	slices.SortStableFunc(results, func(a, b *turnwirev1.Answer) int { return cmp.Compare(size(b), size(a)) })
	for _, result := range results {
		if excess <= 0 {
			break
		}
		excess -= size(result)
		result.Answer = &turnwirev1.Answer_Error{Error: tooLarge}
		excess += size(result)
	}
}

// run always gives an answer. If the handler failed, the answer says so too.
func (h *handlers) run(ctx context.Context, request *turnwirev1.InputRequest) (answer *turnwirev1.Answer, err error) {
	answer = &turnwirev1.Answer{Id: request.Id}
	defer func() {
		// The caller could not recover from a panic in a goroutine that it did not start.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
		if err != nil {
			answer.Answer = &turnwirev1.Answer_Error{Error: strings.ToValidUTF8(err.Error(), "\uFFFD")}
		}
	}()
	value, err := h.find(request)(ctx, request)
	if err != nil {
		return answer, err
	}
	if request.Kind == turnwirev1.InputKind_INPUT_KIND_APPROVAL {
		answer.Answer = &turnwirev1.Answer_Approved{Approved: value == true}
		return answer, nil
	}
	result, err := json.Marshal(value)
	answer.Answer = &turnwirev1.Answer_ResultJson{ResultJson: strings.ToValidUTF8(string(result), "\uFFFD")}
	return answer, err
}
