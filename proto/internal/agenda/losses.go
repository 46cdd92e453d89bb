package agenda

import "github.com/fabric/fabric/internal/core"

// Losses counts those of connections that the engine has let go of, and of which no call has told.
// It keeps only the newest cause, since a program need never ask.
type Losses struct {
	untold int
	newest *core.Error
}

// Add counts a loss.
func (l *Losses) Add(cause *core.Error) { l.untold, l.newest = l.untold+1, cause }

// Told takes back one Add.
func (l *Losses) Told() { l.untold = max(l.untold-1, 0) }

// Take returns a loss if any is untold, and counts all as told.
func (l *Losses) Take() (cause *core.Error) {
	if l.untold > 0 {
		cause = l.newest
	}
	*l = Losses{}
	return cause
}
