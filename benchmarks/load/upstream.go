package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Half the words are common and half are rare, so that a reply compresses no better than prose.
var words = func() (words []string) {
	common := strings.Fields(`The parcel left our warehouse in Zürich on Monday and reaches the
		sorting centre tonight. Most orders to your area take three days, so expect it before the
		weekend — unless customs asks for "extra" papers. I can send updates as it moves.`)
	random := rand.New(rand.NewPCG(1, 1))
	for range 2048 {
		rare := make([]byte, 3+random.IntN(4))
		for index := range rare {
			rare[index] = byte('a' + random.IntN(26))
		}
		words = append(words, common[random.IntN(len(common))], string(rare))
	}
	return words
}()

// A reply is what the provider answers to one turn, and when it wrote each token.
type reply struct {
	id       int64
	interval time.Duration // between tokens; 0 is as fast as possible
	written  []atomic.Int64
	late     atomic.Int64 // the most that a write fell behind its schedule

	// Before its text, it asks for this many rounds of this many tool calls.
	rounds, calls int
	requests      atomic.Int64
}

// Each reply begins at another word, so that one turn's text does not pass for the next one's.
func (r *reply) word(token int) int { return (int(r.id)*1021 + token) % len(words) }

// message is what a client sends so that the provider, behind the server, picks this reply.
func (r *reply) message() string { return fmt.Sprintf("Where is my order? reply-%d", r.id) }

var replyID = regexp.MustCompile(`^reply-(\d+)`)

// Chunks carry every field that OpenAI's do, because parsing them is much of a server's work.
const chunkHead = `data: {"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG",` +
	`"object":"chat.completion.chunk","created":1767225600,"model":"mock-2026-01-01",` +
	`"service_tier":"default","system_fingerprint":"fp_0123456789",`

func chunk(delta, finishReason string) string {
	return chunkHead + `"choices":[{"index":0,"delta":` + delta + `,"logprobs":null,` +
		`"finish_reason":` + finishReason + `}],"usage":null,"obfuscation":"q7Zk2"}` + "\n\n"
}

var tokens, tokenChunks = func() (tokens, chunks []string) {
	for _, word := range words {
		tokens = append(tokens, " "+word)
		chunks = append(chunks, chunk(`{"content":`+strconv.Quote(" "+word)+`}`, "null"))
	}
	return tokens, chunks
}()

// An upstream is a Chat Completions provider that streams the replies it was told to expect.
type upstream struct {
	lastID   atomic.Int64
	expected sync.Map
}

func (u *upstream) expect(tokens int, interval time.Duration) *reply {
	r := &reply{id: u.lastID.Add(1), interval: interval, written: make([]atomic.Int64, tokens)}
	u.expected.Store(strconv.FormatInt(r.id, 10), r)
	return r
}

func (u *upstream) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	id := replyID.FindSubmatch(body[max(0, bytes.LastIndex(body, []byte("reply-"))):])
	if err != nil || id == nil {
		http.Error(w, "the request names no reply", http.StatusBadRequest)
		return
	}
	expected, found := u.expected.Load(string(id[1]))
	if !found {
		http.Error(w, "this reply is unknown or was already sent", http.StatusBadRequest)
		return
	}
	r := expected.(*reply)
	round := int(r.requests.Add(1)) - 1
	if bytes.Count(body, []byte(toolResult)) != round*r.calls {
		http.Error(w, "the request lacks a tool's result", http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	io.WriteString(w, chunk(`{"role":"assistant","content":"","refusal":null}`, "null"))
	if round < r.rounds {
		r.askForTools(w, round)
		return
	}
	u.expected.Delete(string(id[1]))
	r.stream(w)
}

// toolResult is in what find_order returns, and nowhere else in a request.
const toolResult = "status-shipped"

func (r *reply) askForTools(w http.ResponseWriter, round int) {
	for index := range r.calls {
		order := round*r.calls + index
		for _, piece := range []string{
			fmt.Sprintf(`"id":"call_%d","type":"function","function":{"name":"find_order","arguments":""}`, order),
			`"function":{"arguments":"{\"order_id\":"}`,
			fmt.Sprintf(`"function":{"arguments":"%d}"}`, order),
		} {
			io.WriteString(w, chunk(fmt.Sprintf(`{"tool_calls":[{"index":%d,%s}]}`, index, piece), "null"))
			http.NewResponseController(w).Flush()
		}
	}
	finish(w, `"tool_calls"`, 3*r.calls)
}

// stream writes each token on its own, as a provider does, even when unpaced.
func (r *reply) stream(w http.ResponseWriter) {
	response, start := http.NewResponseController(w), now()
	for token := range r.written {
		if r.interval > 0 {
			due := start + time.Duration(token)*r.interval
			time.Sleep(due - now())
			r.late.Store(max(r.late.Load(), int64(now()-due)))
		}
		r.written[token].Store(int64(now()))
		io.WriteString(w, tokenChunks[r.word(token)])
		if response.Flush() != nil {
			return
		}
	}
	finish(w, `"stop"`, len(r.written))
}

func finish(w io.Writer, reason string, tokens int) {
	io.WriteString(w, chunk(`{}`, reason))
	fmt.Fprintf(w, `%s"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":%d,"total_tokens":%d}}`,
		chunkHead, tokens, tokens+9)
	io.WriteString(w, "\n\ndata: [DONE]\n\n")
}
