import { type StreamEvent, StreamKind } from "./gen/turnwire/v1/events_pb.js";

/** A change to the end of an answer: `answer.slice(0, answer.length - withdrawn.length) + text`. */
export interface TextChange {
  text: string;
  /** The text of a model call that broke and is being made again. */
  withdrawn: string;
}

export async function* textChanges(events: AsyncIterable<StreamEvent>): AsyncGenerator<TextChange> {
  let current = "";
  let said = ""; // By the current stream, in case it is discarded.
  let earlierText = false;
  for await (const { kind, delta, streamId, detail } of events) {
    if (kind === StreamKind.TEXT_DELTA && delta) {
      let text = delta;
      if (streamId !== current) {
        earlierText ||= said !== "";
        [current, said] = [streamId, ""];
        if (earlierText) text = `\n\n${text}`;
      }
      said += text;
      yield { text, withdrawn: "" };
    } else if (detail.case === "modelCall" && detail.value.discarded && streamId === current) {
      yield { text: "", withdrawn: said };
      said = "";
    }
  }
}
