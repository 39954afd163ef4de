// Runs conformance jobs. tests/clients/driver.py describes the protocol.

import { createInterface } from "node:readline";
import { fromJson, type JsonValue, toJson } from "@bufbuild/protobuf";
import * as turnwire from "turnwire";

interface Job {
  address: string;
  token?: string;
  roots?: string;
  reconnectMs: number;
  answerMs: number;
  call: string;
  request: JsonValue;
  detach?: boolean;
  at?: string;
  do?: string;
}

class Report {
  events: JsonValue[] = [];
  summaries: (string | null)[] = [];
  changes: [string, string][] = [];
  turn?: JsonValue;
  error?: unknown;

  /** Records an event, and says what the job wants done at it. */
  add(event: turnwire.StreamEvent, job: Job): string | undefined {
    this.events.push(toJson(turnwire.StreamEventSchema, event));
    if (event.kind === turnwire.StreamKind.TOOL_EXECUTION_END) {
      this.summaries.push(event.resultSummary === undefined ? null : event.resultSummary);
    }
    return turnwire.StreamKind[event.kind] === job.at ? job.do : undefined;
  }
}

async function perform(job: Job, client: turnwire.Client, report: Report, abort: AbortController) {
  const { signal } = abort;
  if (job.call === "cancel") {
    await client.cancelTurn(fromJson(turnwire.CancelTurnRequestSchema, job.request));
  } else if (job.call === "delete") {
    await client.deleteSession(fromJson(turnwire.DeleteSessionRequestSchema, job.request));
  } else if (job.call === "watch") {
    const request = fromJson(turnwire.WatchRequestSchema, job.request);
    for await (const event of client.watch(request, { signal })) {
      if (report.add(event, job) === "leave") break;
    }
  } else {
    const request = fromJson(turnwire.ChatRequestSchema, job.request);
    if (job.call === "ask") return client.ask(request, { signal });
    const turn = await client.chat(request, { signal, detach: job.detach });
    if (job.call === "text") {
      for await (const { text, withdrawn } of turn.text()) report.changes.push([text, withdrawn]);
    }
    for await (const event of turn) {
      const action = report.add(event, job);
      if (action === "leave") return undefined;
      if (action === "abort") abort.abort();
      if (action === "cancel") await turn.cancel();
    }
    return turn.result();
  }
  return undefined;
}

async function run(job: Job): Promise<Report> {
  const client = new turnwire.Client(job.address, {
    token: job.token,
    tls: job.roots ? { ca: job.roots } : undefined,
    reconnectTimeoutMs: job.reconnectMs,
    answerTimeoutMs: job.answerMs,
  });
  const abort = new AbortController();
  input.once("line", () => abort.abort());
  const report = new Report();
  try {
    const turn = await perform(job, client, report, abort);
    if (turn) report.turn = toJson(turnwire.TurnSchema, turn);
  } catch (error) {
    if (error instanceof turnwire.TurnwireError) {
      const { code, reason, metadata, retryDelayMs } = error;
      report.error = { code, reason, metadata, retryMs: retryDelayMs ?? 0 };
    } else if (error instanceof turnwire.TurnFailedError) {
      report.turn = toJson(turnwire.TurnSchema, error.turn);
      report.error = "failed";
    } else if (error === abort.signal.reason) {
      report.error = "aborted";
    } else {
      throw error;
    }
  } finally {
    client.close();
  }
  return report;
}

const input = createInterface({ input: process.stdin }).setMaxListeners(0);
input.once("line", async (line) => {
  const jobs: Job[] = JSON.parse(line);
  console.log(JSON.stringify(await Promise.all(jobs.map(run))));
  // The process must now end by itself, which shows that the client left nothing open.
  process.stdin.destroy();
});
