// Reads turns through the helper and the raw stub, for benchmarks/clients.py.

import { createInterface } from "node:readline";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { ChatService, Client, type StreamEvent, StreamKind } from "turnwire";

const address = process.argv[2];
const client = new Client(address);
const stub = createClient(ChatService, createGrpcTransport({ baseUrl: `http://${address}` }));

for await (const line of createInterface({ input: process.stdin })) {
  const [way, requestId] = line.split(" ");
  const request = { message: "hi", requestId };
  let events = 0;
  let characters = 0;
  const handle = (event: StreamEvent) => {
    events++;
    if (event.kind === StreamKind.TEXT_DELTA) characters += event.delta.length;
  };
  const start = performance.now();
  if (way === "helper") {
    for await (const event of await client.chat(request)) handle(event);
  } else {
    for await (const frame of stub.chat(request)) frame.events.forEach(handle);
  }
  console.log(`${events} ${characters} ${(performance.now() - start) / 1000}`);
}
