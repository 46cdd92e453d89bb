package mark

// The marks.
const (
	PollInterrupted Mark = iota
	count
)

var names = [count]string{
	PollInterrupted: "netio/poll-interrupted",
}
