// Streams one turn: `go run . Where is order 7`.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"turnwire.invalid/turnwire"
	"turnwire.invalid/turnwire/turnwirev1"
)

func main() {
	client, err := turnwire.NewClient(cmp.Or(os.Getenv("TURNWIRE_ADDRESS"), "127.0.0.1:50051"))
	check(err)
	defer client.Close()

	turn, err := client.Chat(context.Background(), &turnwirev1.ChatRequest{Message: strings.Join(os.Args[1:], " ")})
	check(err)
	defer turn.Close()
	for event, err := range turn.Events() {
		check(err)
		if event.Kind == turnwirev1.StreamKind_STREAM_KIND_TEXT_DELTA {
			fmt.Print(event.Delta)
		} else if event.ResultSummary != nil {
			fmt.Printf("[%s: %s]\n", event.Tool, *event.ResultSummary)
		}
	}
	_, err = turn.Result() // An error if the turn failed.
	check(err)
	fmt.Println()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
