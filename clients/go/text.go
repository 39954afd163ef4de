package turnwire

import (
	"iter"
	"strings"

	"turnwire.invalid/turnwire/turnwirev1"
)

// TextChange is a change to the end of an answer: strings.TrimSuffix(answer, Withdrawn) + Text.
type TextChange struct {
	Text string
	// Withdrawn is the text of a model call that broke and is being made again.
	Withdrawn string
}

// Text reads the turn as changes to its answer, which add up to the finished turn's text.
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

type answer struct {
	streamID    string
	said        strings.Builder // By that stream, in case it is discarded.
	earlierText bool
}

func (a *answer) apply(event *turnwirev1.StreamEvent) (change TextChange) {
	switch {
	case event.Kind == turnwirev1.StreamKind_STREAM_KIND_TEXT_DELTA && event.Delta != "":
		change.Text = event.Delta
		if event.StreamId != a.streamID {
			a.streamID, a.earlierText = event.StreamId, a.earlierText || a.said.Len() > 0
			a.said.Reset()
			if a.earlierText {
				change.Text = "\n\n" + change.Text
			}
		}
		a.said.WriteString(change.Text)
	case event.GetModelCall().GetDiscarded() && event.StreamId == a.streamID:
		change.Withdrawn = a.said.String()
		a.said.Reset()
	}
	return change
}
