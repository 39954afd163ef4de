package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// A client runs one turn, in a new session unless its job names one, and hands over its text
// as it arrives.
type client interface {
	chat(ctx context.Context, message string, onText func(string) error) error
	// close returns an error for what could only be checked after the last turn.
	close() error
}

// protocols has a constructor for each way of speaking to a server.
var protocols = map[string]func(Job) (client, error){
	"turnwire":     dialTurnwire,
	"a2a":          dialA2A,
	"turnwire-sse": sse("/chat/stream", `{"message":%q,"requestId":%q}`, turnwireText),
	"sse":          sse("/chat", `{"message":%q,"id":%q}`, deltaText),
	"ag-ui": sse("/chat", `{"threadId":%[2]q,"runId":%[2]q,"state":{},"tools":[],"context":[],`+
		`"forwardedProps":{},"messages":[{"id":%[2]q,"role":"user","content":%[1]q}]}`, agUIText),
	"chat-completions": sse("/v1/chat/completions",
		`{"stream":true,"messages":[{"role":"user","content":%q}],"user":%q}`, completionText),
}

func dialGRPC(job Job) (*grpc.ClientConn, error) {
	return grpc.NewClient(job.address(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
}

type sseClient struct {
	http   *http.Client
	url    string
	body   string // a format that takes the message and a random id
	textOf func(event []byte) (string, error)
}

func sse(path, body string, textOf func([]byte) (string, error)) func(Job) (client, error) {
	return func(job Job) (client, error) {
		transport := &http.Transport{MaxIdleConnsPerHost: 10_000, DisableCompression: true}
		return sseClient{&http.Client{Transport: transport}, "http://" + job.address() + path, body, textOf}, nil
	}
}

func (c sseClient) close() error {
	c.http.CloseIdleConnections()
	return nil
}

func (c sseClient) chat(ctx context.Context, message string, onText func(string) error) error {
	body := strings.NewReader(fmt.Sprintf(c.body, message, rand.Text()))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, body)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("HTTP status %s", response.Status)
	}
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		event, isData := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if !isData || string(event) == "[DONE]" {
			continue
		}
		text, err := c.textOf(event)
		if err == nil {
			err = onText(text)
		}
		if err != nil {
			return err
		}
	}
	return lines.Err()
}

func deltaText(event []byte) (string, error) {
	var parsed struct{ Delta string }
	err := json.Unmarshal(event, &parsed)
	return parsed.Delta, err
}

func turnwireText(event []byte) (string, error) {
	var parsed struct{ Kind, Delta string }
	if err := json.Unmarshal(event, &parsed); err != nil || parsed.Kind != "STREAM_KIND_TEXT_DELTA" {
		return "", err
	}
	return parsed.Delta, nil
}

func agUIText(event []byte) (string, error) {
	var parsed struct{ Type, Delta, Message string }
	err := json.Unmarshal(event, &parsed)
	switch parsed.Type {
	case "TEXT_MESSAGE_CONTENT":
		return parsed.Delta, err
	case "RUN_ERROR":
		return "", errors.New(parsed.Message)
	}
	return "", err
}

func completionText(event []byte) (string, error) {
	var parsed struct {
		Choices []struct{ Delta struct{ Content string } }
	}
	if err := json.Unmarshal(event, &parsed); err != nil || len(parsed.Choices) == 0 {
		return "", err
	}
	return parsed.Choices[0].Delta.Content, nil
}
