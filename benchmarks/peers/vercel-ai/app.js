// The AI SDK on Node's own HTTP server, in its fastest form: its UI message stream costs more.
// Stores nothing.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { openai } from "@ai-sdk/openai";
import { experimental_streamTextLowMemory as streamText } from "ai";

const model = openai.chat("mock");

createServer({ keepAliveTimeout: 60_000 }, async (request, response) => {
  const { message } = await json(request);
  const { stream } = streamText({ model, prompt: message, telemetry: { isEnabled: false } });
  response.writeHead(200, { "Content-Type": "text/event-stream" });
  for await (const part of stream) {
    if (part.type === "text-delta") {
      response.write(`data: ${JSON.stringify({ delta: part.text })}\n\n`);
    }
  }
  response.end("data: [DONE]\n\n");
}).listen({ host: "127.0.0.1", port: Number(process.argv[2]), backlog: 4096 });
