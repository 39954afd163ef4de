package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	// Paced streams end over this time after the window, so that their ending is not measured.
	windDown = 500 * time.Millisecond
	// A turn that is still running this long after the window has failed.
	patience = 20 * time.Second
)

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

// A Job keeps a number of streams going, each turn after turn, and measures a window of that.
type Job struct {
	Protocol string `json:"protocol"`
	Port     int    `json:"port"`
	PID      int    `json:"pid"` // of the server, whose CPU time and memory are read

	Streams              int `json:"streams"`
	StreamsPerConnection int `json:"streams_per_connection"` // where the protocol can share one
	Tokens               int `json:"tokens"`                 // in a turn
	Rate                 int `json:"rate"`                   // tokens a second in a stream; 0 is unpaced
	Turns                int `json:"turns"`                  // if set, the window closes when each stream has run this many
	Rounds               int `json:"rounds"`                 // of tool calls in a turn
	Calls                int `json:"calls"`                  // in a round

	// For turnwire over gRPC, with one stream.
	Session  string `json:"session"`  // of every turn
	Watchers int    `json:"watchers"` // that follow the session, which must exist

	Pause  seconds `json:"pause"` // between a stream's turns
	Ramp   seconds `json:"ramp"`  // before the window; the streams start over its first three quarters
	Window seconds `json:"window"`
}

func (job Job) address() string { return fmt.Sprintf("127.0.0.1:%d", job.Port) }

func (job Job) interval() time.Duration {
	if job.Rate == 0 {
		return 0
	}
	return time.Second / time.Duration(job.Rate)
}

type seconds float64

func (s seconds) duration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }

// A Result covers the window, but for AllTokens and Failures. Times are in seconds.
type Result struct {
	Tokens    int `json:"tokens"` // that arrived
	Turns     int `json:"turns"`  // that ended
	AllTokens int `json:"all_tokens"`

	ServerCPU float64 `json:"server_cpu"`
	OwnCPU    float64 `json:"own_cpu"`
	Memory    int     `json:"memory"` // the server's resident bytes as the window closes

	// From the provider's write of a token to the arrival of its first byte.
	LagP99 float64 `json:"lag_p99"`
	// From the request to the first text.
	FirstTokenP50 float64 `json:"first_token_p50"`
	FirstTokenP99 float64 `json:"first_token_p99"`
	// How far the provider fell behind its pace in the median turn: much means a lighter load.
	ProviderLate float64 `json:"provider_late"`

	Failures     int    `json:"failures"`
	FirstFailure string `json:"first_failure"`
}

// A trial is a job as it runs.
type trial struct {
	Job
	provider      *upstream
	opens, closes time.Duration

	mutex                   sync.Mutex // guards the rest
	result                  Result
	lags, firstTokens, late []time.Duration
	wrongText               error
}

// run returns an error for wrong text. A turn that is refused or breaks is counted instead.
func (job Job) run(provider *upstream) (Result, error) {
	dial := protocols[job.Protocol]
	if dial == nil {
		return Result{}, fmt.Errorf("unknown protocol %q", job.Protocol)
	}
	start := now()
	t := &trial{Job: job, provider: provider, opens: start + job.Ramp.duration()}
	t.closes = t.opens + job.Window.duration()
	// Not a deadline, which gRPC would pass to the server and the peers would not get.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(t.closes-start+patience, cancel).Stop()

	var streams sync.WaitGroup
	var clients []client
	for index := range job.Streams {
		if index%job.StreamsPerConnection == 0 {
			c, err := dial(job)
			if err != nil {
				return Result{}, err
			}
			clients = append(clients, c)
		}
		c := clients[len(clients)-1]
		streams.Go(func() {
			// Evenly spaced starts alone would line the tokens up in bursts.
			spaced := job.Ramp.duration() * 3 / 4 * time.Duration(index) / time.Duration(job.Streams)
			time.Sleep(spaced + rand.N(job.interval()+1))
			t.stream(ctx, c, index)
		})
	}

	time.Sleep(t.opens - now())
	before, errBefore := usageOf(job.PID)
	if job.Turns > 0 {
		streams.Wait()
	} else {
		time.Sleep(t.closes - now())
	}
	after, errAfter := usageOf(job.PID)
	streams.Wait()
	for _, c := range clients {
		if err := c.close(); err != nil {
			t.fail(err)
		}
	}

	result := t.result
	result.ServerCPU = (after.serverCPU - before.serverCPU).Seconds()
	result.OwnCPU = (after.ownCPU - before.ownCPU).Seconds()
	result.Memory = after.memory
	result.LagP99 = percentile(t.lags, 99)
	result.FirstTokenP50 = percentile(t.firstTokens, 50)
	result.FirstTokenP99 = percentile(t.firstTokens, 99)
	result.ProviderLate = percentile(t.late, 50)
	return result, errors.Join(t.wrongText, errBefore, errAfter)
}

func (t *trial) stream(ctx context.Context, c client, index int) {
	// The golden ratio scatters the streams evenly over 0 to 1, in no relation to their start.
	_, phase := math.Modf(float64(index+1) * math.Phi)
	ends := t.closes + windDown/5 + time.Duration(phase*float64(windDown))
	// First turns differ in length, so that turns begin and end at an even rate from then on.
	tokens := 1 + int(phase*float64(t.Tokens))
	for turn := 0; now() < t.closes && (t.Turns == 0 || turn < t.Turns); turn++ {
		interval := t.interval()
		if interval > 0 {
			tokens = min(tokens, 1+int((ends-now())/interval))
		}
		r := t.provider.expect(tokens, interval)
		r.rounds, r.calls = t.Rounds, t.Calls
		if err := t.turn(ctx, c, r); err != nil {
			t.fail(err)
			return
		}
		time.Sleep(t.Pause.duration())
		tokens = t.Tokens
	}
}

func (t *trial) turn(ctx context.Context, c client, r *reply) error {
	start := now()
	var arrived time.Duration
	check := checker{reply: r, onToken: func(token int) {
		t.result.AllTokens++
		if t.measures(arrived) {
			t.result.Tokens++
		}
		// Judged by when they began, so that the slowest are not lost past the window's end.
		if written := time.Duration(r.written[token].Load()); t.Rate > 0 && t.measures(written) {
			t.lags = append(t.lags, arrived-written)
		}
		if token == 0 && start < t.closes && arrived >= t.opens {
			t.firstTokens = append(t.firstTokens, arrived-start)
		}
	}}
	err := c.chat(ctx, r.message(), func(text string) error {
		t.mutex.Lock()
		defer t.mutex.Unlock()
		arrived = now()
		return check.receive(text)
	})
	if err != nil {
		return err
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.measures(now()) {
		t.result.Turns++
	}
	t.late = append(t.late, time.Duration(r.late.Load()))
	return check.finish()
}

func (t *trial) measures(moment time.Duration) bool { return t.opens <= moment && moment < t.closes }

func (t *trial) fail(err error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if errors.Is(err, errWrongText) {
		t.wrongText = err
	}
	if t.result.Failures++; t.result.Failures == 1 {
		t.result.FirstFailure = err.Error()
	}
}

func percentile(samples []time.Duration, percent int) float64 {
	if len(samples) == 0 {
		return 0
	}
	slices.Sort(samples)
	return samples[(len(samples)*percent+99)/100-1].Seconds()
}
