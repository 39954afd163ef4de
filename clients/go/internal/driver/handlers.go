package main

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"

	"turnwire.invalid/turnwire"
	"turnwire.invalid/turnwire/turnwirev1"
)

var errHandler = errors.New("no signal 📡")

func (j job) options(r *report, linger func()) (options []turnwire.ChatOption) {
	var mu sync.Mutex
	note := func(line string) {
		mu.Lock()
		defer mu.Unlock()
		r.Handled = append(r.Handled, line)
	}
	const schema = `{"type": "object", "properties": {"who": {"type": "string"}}}`
	tools := turnwire.WithTools(
		turnwire.NewTool("locate", "", schema, func(_ context.Context, in struct{ Who string }) (map[string]string, error) {
			note("locate")
			return map[string]string{in.Who[:min(len(in.Who), 9)]: "Oslo 😀"}, nil
		}),
		turnwire.NewTool("explode", "", "", func(context.Context, struct{}) (any, error) {
			note("explode")
			return nil, errHandler
		}),
		turnwire.NewTool("flood", "", `{"type": "object"}`, func(_ context.Context, in struct{ Size int }) (string, error) {
			note("flood")
			return strings.Repeat("é", in.Size/2), nil
		}),
		turnwire.NewTool("linger", "", "", func(ctx context.Context, _ struct{}) (any, error) {
			note("linger")
			linger()
			<-ctx.Done()
			note("linger stopped")
			return nil, ctx.Err()
		}),
	)
	for _, name := range j.Handlers {
		switch name {
		case "tools":
			options = append(options, tools)
		case "approve", "decline":
			options = append(options, turnwire.WithApproval(func(_ context.Context, request *turnwirev1.InputRequest) (bool, error) {
				note(name + " " + request.Tool)
				return name == "approve", nil
			}))
		case "interrupt":
			options = append(options, turnwire.WithInterrupt(func(_ context.Context, request *turnwirev1.InputRequest) (any, error) {
				note(name)
				return []any{json.RawMessage(request.ValueJson), 12}, nil
			}))
		case "failing":
			options = append(options,
				turnwire.WithApproval(func(context.Context, *turnwirev1.InputRequest) (bool, error) {
					note(name)
					return true, errHandler
				}),
				turnwire.WithInterrupt(func(context.Context, *turnwirev1.InputRequest) (any, error) {
					note(name)
					return nil, errHandler
				}))
		}
	}
	if j.Detach {
		options = append(options, turnwire.Detach())
	}
	return options
}
