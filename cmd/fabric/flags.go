package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// choice is a flag that takes one of a few words, in any case.
type choice[T ~string] struct {
	value *T
	words []T
}

func oneOf[T ~string](value *T, words ...T) choice[T] { return choice[T]{value, words} }

func (c choice[T]) String() string { return string(*c.value) }

func (c choice[T]) Set(text string) error {
	word := T(strings.ToLower(text))
	if !slices.Contains(c.words, word) {
		return fmt.Errorf("want %s", c.Type())
	}
	*c.value = word
	return nil
}

func (c choice[T]) Type() string { return strings.Join(c.choices(), "|") }

func (c choice[T]) choices() []string {
	words := make([]string, len(c.words))
	for i, word := range c.words {
		words[i] = string(word)
	}
	return words
}

// completeChoices lets a shell offer the words of each choice, and files only where they belong.
func completeChoices(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		if !strings.Contains(cmd.Use, "TRACE") {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			var words []string
			if c, ok := flag.Value.(interface{ choices() []string }); ok {
				words = c.choices()
			}
			if takes, _ := pflag.UnquoteUsage(flag); takes != "file" && takes != "directory" && takes != "" {
				// It fails only for a flag that is missing, or has a completion.
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
			}
		})
	}
}

// decimal is an integer flag that does not take a leading zero for octal, as package pflag would.
type decimal struct{ pflag.Value }

var leadingZeros = regexp.MustCompile(`^0+(\d)`)

func (d decimal) Set(text string) error {
	return d.Value.Set(leadingZeros.ReplaceAllString(strings.TrimSpace(text), "$1"))
}

// readIntegersAsDecimal wraps the integer flags of every subcommand.
func readIntegersAsDecimal(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if kind := flag.Value.Type(); kind == "int" || kind == "uint64" {
				flag.Value = decimal{flag.Value}
			}
		})
	}
}

// fileName is a flag that cannot be empty, as a shell's unset variable would leave it.
type fileName string

func (f *fileName) String() string { return string(*f) }

func (f *fileName) Set(text string) error {
	*f = fileName(text)
	if text == "" {
		return errors.New("want the name of a file")
	}
	return nil
}

func (*fileName) Type() string { return "file" }

// positiveDuration is a flag for a duration that is more than zero.
type positiveDuration time.Duration

func (d *positiveDuration) String() string { return time.Duration(*d).String() }

func (d *positiveDuration) Set(text string) error {
	value, err := time.ParseDuration(text)
	if err != nil || value <= 0 {
		return errors.New("want a duration above zero, such as 500ms or 5s")
	}
	*d = positiveDuration(value)
	return nil
}

func (*positiveDuration) Type() string { return "duration" }
