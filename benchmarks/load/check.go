package main

import (
	"errors"
	"fmt"
)

var errWrongText = errors.New("wrong text")

// A checker compares a turn's text with the provider's reply, however it was split or merged.
type checker struct {
	reply *reply
	// onToken is called when the first byte of a token arrives.
	onToken func(token int)

	begun int    // tokens
	rest  string // of the last one begun
}

func (c *checker) receive(text string) error {
	for text != "" {
		if c.rest == "" {
			if c.begun == len(c.reply.written) {
				return fmt.Errorf("%w: %q after the end", errWrongText, text)
			}
			c.rest = tokens[c.reply.word(c.begun)]
			c.onToken(c.begun)
			c.begun++
		}
		common := min(len(text), len(c.rest))
		if text[:common] != c.rest[:common] {
			return fmt.Errorf("%w: %q in place of %q", errWrongText, text[:common], c.rest)
		}
		text, c.rest = text[common:], c.rest[common:]
	}
	return nil
}

func (c *checker) finish() error {
	if c.rest != "" || c.begun < len(c.reply.written) {
		return fmt.Errorf("%w: it ends in token %d of %d", errWrongText, c.begun, len(c.reply.written))
	}
	return nil
}
