package turnwire

import (
	"iter"
	"slices"
	"strings"

	"turnwire.invalid/turnwire/turnwirev1"
)

// TextChange is a change to the end of an answer: strings.TrimSuffix(answer, Withdrawn) + Text.
type TextChange struct {
	Text string
	// Withdrawn is text to take back, as when a model call broke and is being made again.
	Withdrawn string
}

// Text reads the turn as changes to the top-level agent's answer.
func (t *TurnStream) Text() iter.Seq2[TextChange, error] {
	return func(yield func(TextChange, error) bool) {
		for event, err := range t.Events() {
			if err != nil {
				yield(TextChange{}, err)
				return
			}
			if change := t.answer.apply(event); change != (TextChange{}) && !yield(change, nil) {
				return
			}
		}
	}
}

// answer joins the top-level agent's streams. One that overlaps an earlier one waits for it.
type answer struct {
	byID    map[string]*textStream
	streams []*textStream
	shown   int // How many of streams, from the first.
}

type textStream struct {
	said        strings.Builder
	open, shown bool
}

func (a *answer) apply(event *turnwirev1.StreamEvent) (change TextChange) {
	stream := a.byID[event.StreamId]
	switch {
	case event.Kind == turnwirev1.StreamKind_STREAM_KIND_TEXT_DELTA && event.Delta != "" && event.ParentId == "":
		if stream == nil {
			stream = &textStream{}
			a.byID[event.StreamId], a.streams = stream, append(a.streams, stream)
		} else if stream.shown {
			change = TextChange{Text: event.Delta, Withdrawn: a.holdAllAfter(stream)}
		}
		stream.open = true
		stream.said.WriteString(event.Delta)
	case stream == nil:
	case event.Kind == turnwirev1.StreamKind_STREAM_KIND_TEXT_END:
		stream.open = false
	case event.GetModelCall().GetDiscarded():
		if stream.shown {
			later := a.holdAllAfter(stream)
			change.Withdrawn = a.holdLast() + later
		}
		a.streams = slices.DeleteFunc(a.streams, func(other *textStream) bool { return other == stream })
	}
	for ; a.shown < len(a.streams) && (a.shown == 0 || !a.streams[a.shown-1].open); a.shown++ {
		a.streams[a.shown].shown = true
		change.Text += a.joined(a.shown)
	}
	return change
}

func (a *answer) holdAllAfter(stream *textStream) (withdrawn string) {
	for a.streams[a.shown-1] != stream {
		withdrawn = a.holdLast() + withdrawn
	}
	return withdrawn
}

func (a *answer) holdLast() string {
	a.shown--
	a.streams[a.shown].shown = false
	return a.joined(a.shown)
}

func (a *answer) joined(i int) string {
	if i == 0 {
		return a.streams[i].said.String()
	}
	return "\n\n" + a.streams[i].said.String()
}
