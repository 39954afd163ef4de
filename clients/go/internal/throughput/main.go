// Command throughput reads turns through the helper and the raw stub, for benchmarks/clients.py.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"turnwire.invalid/turnwire"
	"turnwire.invalid/turnwire/turnwirev1"
)

func main() {
	client := must(turnwire.NewClient(os.Args[1]))
	channel := must(grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials())))
	stub := turnwirev1.NewChatServiceClient(channel)
	for {
		var way string
		request := &turnwirev1.ChatRequest{Message: "hi"}
		if _, err := fmt.Scan(&way, &request.RequestId); err != nil {
			return
		}
		events, characters, start := 0, 0, time.Now()
		handle := func(event *turnwirev1.StreamEvent) {
			events++
			if event.Kind == turnwirev1.StreamKind_STREAM_KIND_TEXT_DELTA {
				characters += len(event.Delta)
			}
		}
		if way == "helper" {
			for event, err := range must(client.Chat(context.Background(), request)).Events() {
				handle(must(event, err))
			}
		} else {
			stream := must(stub.Chat(context.Background(), request))
			for frame, err := stream.Recv(); err != io.EOF; frame, err = stream.Recv() {
				for _, event := range must(frame, err).Events {
					handle(event)
				}
			}
		}
		fmt.Println(events, characters, time.Since(start).Seconds())
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
