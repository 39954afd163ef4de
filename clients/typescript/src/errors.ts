import { fromBinary } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { DurationSchema, durationMs } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError } from "@connectrpc/connect";
import { ErrorReason, ErrorReasonSchema } from "./gen/turnwire/v1/errors_pb.js";
import { type InputRequest, TurnEndReason } from "./gen/turnwire/v1/events_pb.js";
import type { Turn } from "./gen/turnwire/v1/history_pb.js";

/** The server refused a call or could not be reached. */
export class TurnwireError extends Error {
  override name = "TurnwireError";
  /** Unspecified if the status did not come from turnwire. */
  reason = ErrorReason.UNSPECIFIED;
  metadata: Record<string, string> = {};
  /** How long the server asks the caller to wait. */
  retryDelayMs: number | undefined;

  constructor(
    readonly code: Code,
    message: string,
    options?: { cause?: unknown },
  ) {
    super(message, options);
  }
}

/** A turn ended without a whole answer. `turn` has its outcome and what it did until then. */
export class TurnFailedError extends Error {
  override name = "TurnFailedError";

  constructor(readonly turn: Turn) {
    const { reason = TurnEndReason.UNSPECIFIED, error } = turn.outcome ?? {};
    const ended = `the turn ended with ${TurnEndReason[reason] ?? reason}`;
    super(error?.message ? `${ended}: ${error.message}` : ended);
  }
}

/** A turn waits for answers that no handler gives. Send them as the next request's `answers`. */
export class InputRequiredError extends Error {
  override name = "InputRequiredError";
  readonly pending: InputRequest[];

  constructor(readonly turn: Turn) {
    const names = turn.pending.map(({ tool }) => tool || "an interrupt");
    super(`the turn waits for answers: ${names.join(", ")}`);
    this.pending = turn.pending;
  }
}

export function fromConnect(cause: unknown): TurnwireError {
  const failure = ConnectError.from(cause);
  const error = new TurnwireError(codeOf(failure), failure.rawMessage, { cause });
  for (const detail of failure.details) {
    if ("type" in detail && detail.type === "google.rpc.ErrorInfo") {
      const [, reason, domain, entries = []] = fields(detail.value);
      if (text(domain) === "turnwire") {
        const known = ErrorReasonSchema.values.find(({ name }) => name === text(reason));
        error.reason = known?.number ?? ErrorReason.UNSPECIFIED;
        error.metadata = Object.fromEntries(
          entries.map(fields).map(([, key, value]) => [text(key), text(value)]),
        );
      }
    } else if ("type" in detail && detail.type === "google.rpc.RetryInfo") {
      const delay = fields(detail.value)[1]?.[0];
      error.retryDelayMs = delay && durationMs(fromBinary(DurationSchema, delay));
    }
  }
  return error;
}

/** Corrects the codes that Connect picks for failures on this side of the wire. */
function codeOf({ code, rawMessage, cause }: ConnectError): Code {
  if (rawMessage.startsWith("serialize binary")) return Code.InvalidArgument;
  const broke = cause instanceof Error || rawMessage.startsWith("protocol error: incomplete");
  // The caller's own abort is thrown as its signal's reason, so Canceled is a stream that was reset.
  return broke || code === Code.Canceled ? Code.Unavailable : code;
}

export function isTransient({ code, reason }: TurnwireError): boolean {
  // A broken connection or a proxy can look like any of these.
  const vague = code === Code.Internal || code === Code.Unknown;
  return code === Code.Unavailable || (vague && reason === ErrorReason.UNSPECIFIED);
}

/** Something listens there, and broke off. A TLS server says no more to plain text. */
export function wasHungUpOn(error: TurnwireError): boolean {
  return isTransient(error) && !error.reason && !/REFUSED|getaddrinfo|UNREACH/.test(error.message);
}

/** A message's strings and submessages by field number: protobuf-es has no google.rpc schemas. */
function fields(message: Uint8Array): (Uint8Array[] | undefined)[] {
  const found: Uint8Array[][] = [];
  for (const reader = new BinaryReader(message); reader.pos < reader.len; ) {
    const [number, wireType] = reader.tag();
    if (wireType === WireType.LengthDelimited) {
      found[number] ??= [];
      found[number].push(reader.bytes());
    } else {
      reader.skip(wireType, number);
    }
  }
  return found;
}

function text(field: Uint8Array[] | undefined): string {
  return new TextDecoder().decode(field?.[0]);
}
