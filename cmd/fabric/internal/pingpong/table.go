package pingpong

import (
	"fmt"
	"strconv"
	"time"
)

// The table is that of fi_pingpong to the column, because scripts read it.
const header = "bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec\n"

// A row is the result for one size.
type row struct {
	size, sent, acked int64
	elapsed           time.Duration
}

func (r row) String() string {
	ack := "=" + count(r.acked)
	switch {
	case r.acked > r.sent:
		ack = "-" + count(r.acked-r.sent)
	case r.acked < r.sent:
		ack = "+" + count(r.sent-r.acked)
	}
	transfers := 2 * r.sent
	total := transfers * r.size
	micros := float64(r.elapsed) / float64(time.Microsecond)
	each := micros / float64(transfers)
	return fmt.Sprintf("%-8s%-8s%-9s%-8s%8.2fs%10.2f%11.2f%11.2f\n",
		amount(r.size), count(r.sent), ack, amount(total), r.elapsed.Seconds(), float64(total)/micros, each, 1/each)
}

// scale returns the largest power of step that fits into n, and its letter.
func scale(n, step int64, letters string) (unit int64, letter string) {
	unit = 1
	for _, next := range letters {
		if n/unit < step {
			break
		}
		unit, letter = unit*step, string(next)
	}
	return unit, letter
}

func count(n int64) string {
	unit, letter := scale(n, 1000, "kmb")
	return strconv.FormatInt(n/unit, 10) + letter
}

// amount gives a number of bytes, with tenths if it has only one digit.
func amount(n int64) string {
	unit, letter := scale(n, 1024, "kmg")
	if tenths := n % unit * 10 / unit; n/unit < 10 && tenths != 0 {
		return fmt.Sprintf("%d.%d%s", n/unit, tenths, letter)
	}
	return strconv.FormatInt(n/unit, 10) + letter
}
