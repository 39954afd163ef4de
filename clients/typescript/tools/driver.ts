// Runs conformance jobs. tests/clients/driver.py describes the protocol.

import { once } from "node:events";
import { createInterface } from "node:readline";
import { fromJson, type JsonValue, toJson } from "@bufbuild/protobuf";
import * as turnwire from "turnwire";

interface Job {
  address: string;
  token?: string;
  tokens?: string[];
  handlers?: string[];
  linger?: string;
  roots?: string;
  reconnectMs: number;
  answerMs: number;
  call: string;
  request: JsonValue;
  metadata?: Record<string, string>;
  detach?: boolean;
  at?: string;
  do?: string;
}

class Report {
  events: JsonValue[] = [];
  summaries: (string | null)[] = [];
  changes: [string, string][] = [];
  handled: string[] = [];
  turn?: JsonValue;
  session?: JsonValue;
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

const handlerError = new Error("no signal 📡");

function handlers(job: Job, { handled }: Report, linger?: () => unknown): turnwire.Handlers {
  const fail = (line: string) => () => {
    handled.push(line);
    throw handlerError;
  };
  const decide = (word: string) => (request: turnwire.InputRequest) => {
    handled.push(`${word} ${request.tool}`);
    return word === "approve";
  };
  const tools: turnwire.Handlers["tools"] = {
    locate: {
      parameters: { type: "object", properties: { who: { type: "string" } } },
      run({ who }: { who: string }) {
        handled.push("locate");
        return { [who.slice(0, 9)]: "Oslo 😀" };
      },
    },
    explode: { run: fail("explode") },
    flood: {
      parameters: { type: "object" },
      run({ size }: { size: number }) {
        handled.push("flood");
        return "é".repeat(size / 2);
      },
    },
    linger: {
      async run(_, { signal }) {
        handled.push("linger");
        await Promise.all([
          once(signal, "abort").then(() => handled.push("linger stopped")),
          linger?.(),
        ]);
      },
    },
  };
  const options: Record<string, turnwire.Handlers> = {
    tools: { tools },
    approve: { approve: decide("approve") },
    decline: { approve: decide("decline") },
    interrupt: {
      async onInterrupt(value) {
        handled.push("interrupt");
        return [value, 12];
      },
    },
    failing: { approve: fail("failing"), onInterrupt: fail("failing") },
  };
  return Object.assign({}, ...(job.handlers ?? []).map((name) => options[name]));
}

async function perform(job: Job, client: turnwire.Client, report: Report, abort: AbortController) {
  const call = { signal: abort.signal, headers: job.metadata };
  if (job.call === "cancel") {
    await client.cancelTurn(fromJson(turnwire.CancelTurnRequestSchema, job.request), call);
  } else if (job.call === "delete") {
    await client.deleteSession(fromJson(turnwire.DeleteSessionRequestSchema, job.request), call);
  } else if (job.call === "fork") {
    const { session } = await client.forkSession(
      fromJson(turnwire.ForkSessionRequestSchema, job.request),
      call,
    );
    if (session) report.session = toJson(turnwire.SessionSchema, session);
  } else if (job.call === "turns") {
    for (const request = fromJson(turnwire.ListTurnsRequestSchema, job.request); ; ) {
      const page = await client.listTurns(request, call);
      if (!page.nextPageToken) return page.turns.at(-1);
      request.pageToken = page.nextPageToken;
    }
  } else if (job.call === "watch") {
    const request = fromJson(turnwire.WatchRequestSchema, job.request);
    for await (const event of client.watch(request, call)) {
      if (report.add(event, job) === "leave") break;
    }
  } else {
    const request = fromJson(turnwire.ChatRequestSchema, job.request);
    if (job.call === "ask") return client.ask(request, { ...call, ...handlers(job, report) });
    const linger = () => (job.linger === "cancel" ? turn.cancel() : abort.abort());
    const options = { ...call, detach: job.detach, ...handlers(job, report, linger) };
    const turn: turnwire.TurnStream = await client.chat(request, options);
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
  const { tokens } = job;
  let asked = 0;
  const token = async () => {
    const text = tokens?.[asked++] ?? tokens?.at(-1);
    if (!text) throw handlerError;
    return text;
  };
  const client = new turnwire.Client(job.address, {
    token: tokens ? token : job.token,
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
      const { code, reason, message, metadata, retryDelayMs } = error;
      const noToken = error.cause === handlerError;
      report.error = { code, reason, message, noToken, metadata, retryMs: retryDelayMs ?? 0 };
    } else if (error instanceof turnwire.TurnFailedError) {
      report.turn = toJson(turnwire.TurnSchema, error.turn);
      report.error = "failed";
    } else if (error instanceof turnwire.InputRequiredError) {
      report.turn = toJson(turnwire.TurnSchema, error.turn);
      report.error = "input";
    } else if (error === handlerError) {
      report.error = "handler";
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
