// Command load plays both ends of a benchmark: the model provider and the clients.
//
// It prints the mock provider's base URL, then reads one Job a line from standard input and
// answers each with one Result, in JSON. One process holds both ends so that they share a clock.
// It listens and connects on loopback only.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"
)

func main() {
	runtime.GOMAXPROCS(1) // leaves the other cores to the server
	debug.SetGCPercent(800)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	provider := &upstream{}
	go func() { log.Fatal(http.Serve(listener, provider)) }()
	fmt.Printf("http://%s/v1\n", listener.Addr())

	jobs, results := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	jobs.DisallowUnknownFields()
	for {
		var job Job
		if err := jobs.Decode(&job); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		result, err := job.run(provider)
		if err == nil {
			err = results.Encode(result)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}
