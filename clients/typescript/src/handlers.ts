import { create } from "@bufbuild/protobuf";
import {
  type Answer,
  AnswerSchema,
  type ClientTool,
  ClientToolSchema,
} from "./gen/turnwire/v1/chat_pb.js";
import { InputKind, type InputRequest } from "./gen/turnwire/v1/events_pb.js";

// A server's default limit on a request, less room for the request's ids.
const ROOM = 20 * 1024 * 1024 - 1024;
const TOO_LARGE = "The result is too large to send: a turn's answers may have 20 MiB in all.";

export interface HandlerContext {
  /** Its `id` is the call's, and can serve as an idempotency key. */
  request: InputRequest;
  /** Aborts when the caller leaves or cancels. */
  signal: AbortSignal;
}

/** A tool that the model can call and this process runs. */
export interface Tool<Arguments = unknown> {
  description?: string;
  /** The JSON Schema of its arguments, which the server checks. Unset means that it takes none. */
  parameters?: object;
  /** Gives a result to be sent as JSON, or throws an error for the model to read. */
  run(args: Arguments, context: HandlerContext): unknown;
}

export interface Handlers {
  /** Declared to the model by their keys, and run here. */
  tools?: Record<string, Tool> | undefined;
  /** Says whether one of the server's tools may run. Throwing declines, and tells the model why. */
  approve?:
    | ((request: InputRequest, context: HandlerContext) => boolean | Promise<boolean>)
    | undefined;
  /** Gives the value with which a graph goes on. Throwing leaves the turn's requests pending. */
  onInterrupt?: ((value: unknown, context: HandlerContext) => unknown) | undefined;
}

type Handler = (context: HandlerContext) => unknown;

export function declare({ tools = {} }: Handlers): ClientTool[] {
  return Object.entries(tools).map(([name, { description, parameters }]) =>
    create(ClientToolSchema, { name, description, parametersJson: JSON.stringify(parameters) }),
  );
}

export function cover(handlers: Handlers, pending: InputRequest[]): boolean {
  return pending.every((request) => find(handlers, request));
}

/** Asks the questions one by one, as a person may answer them. Tools then run at once. */
export async function answer(
  handlers: Handlers,
  pending: InputRequest[],
  signal: AbortSignal,
): Promise<Answer[]> {
  const answerOne = (request: InputRequest) => run(handlers, { request, signal });
  const isCall = ({ kind }: InputRequest) => kind === InputKind.CLIENT_TOOL;
  const answers: Answer[] = [];
  for (const request of pending) if (!isCall(request)) answers.push(await answerOne(request));
  const results = await Promise.all(pending.filter(isCall).map(answerOne));
  fit(results, ROOM - size(...answers));
  return [...answers, ...results];
}

/** Turns the largest results into errors until the rest fit one request. */
function fit(results: Answer[], room: number): void {
  let excess = size(...results) - room;
  if (excess <= 0) return;
  for (const result of [...results].sort((a, b) => size(b) - size(a))) {
    excess -= size(result);
    result.answer = { case: "error", value: TOO_LARGE };
    excess += size(result);
    if (excess <= 0) return;
  }
}

function size(...answers: Answer[]): number {
  // With room for each one's tags and lengths.
  const bytes = ({ id, answer }: Answer) => Buffer.byteLength(`${id}${answer.value}`) + 16;
  return answers.reduce((sum, answer) => sum + bytes(answer), 0);
}

function find(handlers: Handlers, request: InputRequest): Handler | undefined {
  const { tools = {}, approve, onInterrupt } = handlers;
  switch (request.kind) {
    case InputKind.CLIENT_TOOL: {
      const tool = Object.hasOwn(tools, request.tool) ? tools[request.tool] : undefined;
      return tool && ((context) => tool.run(JSON.parse(request.argumentsJson), context));
    }
    case InputKind.APPROVAL:
      return approve && ((context) => approve(request, context));
    case InputKind.INTERRUPT:
      return (
        onInterrupt && ((context) => onInterrupt(JSON.parse(request.valueJson || "null"), context))
      );
    default:
      return undefined;
  }
}

async function run(handlers: Handlers, context: HandlerContext): Promise<Answer> {
  const { id, kind } = context.request;
  context.signal.throwIfAborted();
  try {
    const value = await find(handlers, context.request)?.(context);
    return create(AnswerSchema, {
      id,
      answer:
        kind === InputKind.APPROVAL
          ? { case: "approved", value: value === true } // Not its truth: "no" must not approve.
          : { case: "resultJson", value: toJson(value) },
    });
  } catch (error) {
    // The contract has no way to tell a graph of a failure.
    if (kind === InputKind.INTERRUPT) throw error;
    const value = (error instanceof Error && error.message) || String(error);
    return create(AnswerSchema, { id, answer: { case: "error", value } });
  }
}

/** Half of a surrogate pair, which slicing a string can leave, would get all answers refused. */
function toJson(value: unknown): string {
  const text = JSON.stringify(value) ?? "null";
  return text.replace(/(\\\\)|\\ud[89a-f][0-9a-f]{2}/g, (_, backslash) => backslash ?? "\uFFFD");
}
