package main

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
)

func TestCheckerAcceptsOnlyTheReply(t *testing.T) {
	first := new(upstream).expect(3, 0).word(0)
	tokens := tokens[first-1:]
	whole := strings.Join(tokens[1:4], "")
	for name, test := range map[string]struct {
		pieces []string
		right  bool
	}{
		"merged":    {[]string{whole}, true},
		"split":     {[]string{whole[:3], "", whole[3:]}, true},
		"cut short": {[]string{whole[:len(whole)-1]}, false},
		"dropped":   {[]string{tokens[1], tokens[3]}, false},
		"swapped":   {[]string{tokens[2], tokens[1], tokens[3]}, false},
		"too long":  {[]string{whole, tokens[4]}, false},
		"empty":     {nil, false},
	} {
		check := checker{reply: new(upstream).expect(3, 0), onToken: func(int) {}}
		var err error
		for _, piece := range test.pieces {
			err = errors.Join(err, check.receive(piece))
		}
		if err = errors.Join(err, check.finish()); (err == nil) != test.right {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func runAgainst(t *testing.T, provider *upstream, handler http.Handler) (Result, error) {
	server := httptest.NewServer(handler)
	defer server.Close()
	return Job{
		Protocol: "chat-completions", Port: server.Listener.Addr().(*net.TCPAddr).Port, PID: os.Getpid(),
		Streams: 2, StreamsPerConnection: 1, Tokens: 5, Rate: 200, Window: 0.5,
	}.run(provider)
}

func TestJobMeasuresASoundServer(t *testing.T) {
	provider := &upstream{}
	result, err := runAgainst(t, provider, provider)
	if err != nil || result.Failures > 0 || result.Tokens == 0 || result.LagP99 <= 0 ||
		result.ServerCPU <= 0 || result.Memory == 0 {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestJobCountsRefusalsAndRejectsWrongText(t *testing.T) {
	if result, err := runAgainst(t, &upstream{}, http.NotFoundHandler()); err != nil || result.Failures != 2 {
		t.Errorf("refusals: got %+v, %v", result, err)
	}
	silent := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	if _, err := runAgainst(t, &upstream{}, silent); !errors.Is(err, errWrongText) {
		t.Errorf("no text: got %v", err)
	}
}

func TestProviderWantsEveryToolResult(t *testing.T) {
	provider := &upstream{}
	r := provider.expect(1, 0)
	r.rounds, r.calls = 2, 2
	for round, want := range []int{http.StatusOK, http.StatusOK, http.StatusBadRequest} {
		body := r.message() + strings.Repeat(" "+toolResult, min(2*round, 3))
		response := httptest.NewRecorder()
		provider.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
		if response.Code != want || want == http.StatusOK && strings.Count(response.Body.String(), "find_order") != 2 {
			t.Errorf("round %d: got %d, %s", round, response.Code, response.Body)
		}
	}
}
