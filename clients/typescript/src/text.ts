import { type StreamEvent, StreamKind } from "./gen/turnwire/v1/events_pb.js";

/** A change to the end of an answer: `answer.slice(0, answer.length - withdrawn.length) + text`. */
export interface TextChange {
  text: string;
  /** Text to take back, as when a model call broke and is being made again. */
  withdrawn: string;
}

interface TextStream {
  said: string;
  open: boolean;
  shown: boolean;
}

/** Joins the top-level agent's streams. One that overlaps an earlier one waits for it. */
export async function* textChanges(events: AsyncIterable<StreamEvent>): AsyncGenerator<TextChange> {
  const byId = new Map<string, TextStream>();
  const shown: TextStream[] = [];
  const held: TextStream[] = [];
  const joined = ({ said }: TextStream) => (shown.length > 0 ? `\n\n${said}` : said);

  /** Takes back the streams from a position on, and gives their text. */
  function holdFrom(position: number): string {
    let withdrawn = "";
    while (shown.length > position) {
      const stream = shown.pop() as TextStream;
      stream.shown = false;
      held.unshift(stream);
      withdrawn = joined(stream) + withdrawn;
    }
    return withdrawn;
  }

  for await (const { kind, delta, streamId, parentId, detail } of events) {
    let stream = byId.get(streamId);
    let [text, withdrawn] = ["", ""];
    if (kind === StreamKind.TEXT_DELTA && delta && !parentId) {
      if (!stream) {
        stream = { said: "", open: true, shown: false };
        byId.set(streamId, stream);
        held.push(stream);
      } else if (stream.shown) {
        [text, withdrawn] = [delta, holdFrom(shown.lastIndexOf(stream) + 1)];
      }
      stream.open = true;
      stream.said += delta;
    } else if (stream && kind === StreamKind.TEXT_END) {
      stream.open = false;
    } else if (stream && detail.case === "modelCall" && detail.value.discarded) {
      if (stream.shown) withdrawn = holdFrom(shown.lastIndexOf(stream));
      held.splice(held.indexOf(stream), 1);
    }
    while (held.length > 0 && !shown.at(-1)?.open) {
      const next = held.shift() as TextStream;
      next.shown = true;
      text += joined(next);
      shown.push(next);
    }
    if (text || withdrawn) yield { text, withdrawn };
  }
}
