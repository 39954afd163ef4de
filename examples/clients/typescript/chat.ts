// Streams one turn: `node chat.js Where is order 7`.

import { Client, StreamKind } from "turnwire";

const client = new Client(process.env.TURNWIRE_ADDRESS ?? "127.0.0.1:50051");
const turn = await client.chat({ message: process.argv.slice(2).join(" ") });

for await (const event of turn) {
  if (event.kind === StreamKind.TEXT_DELTA) {
    process.stdout.write(event.delta);
  } else if (event.resultSummary !== undefined) {
    console.log(`[${event.tool}: ${event.resultSummary}]`);
  }
}
await turn.result(); // Throws if the turn failed.
console.log();
