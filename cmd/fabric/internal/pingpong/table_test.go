package pingpong

import (
	"testing"
	"time"
)

func TestRowsAreThoseOfFiPingpong(t *testing.T) {
	// fi_pingpong 2.6 printed these.
	for want, r := range map[string]row{
		"0       10      =10      0           0.00s      0.00       6.40       0.16\n": {0, 10, 10, 128 * time.Microsecond},
		"192     10      =10      3.7k        0.00s     19.69       9.75       0.10\n": {192, 10, 10, 195 * time.Microsecond},
		"1.5k    1k      =1k      2.9m        0.02s    128.88      11.92       0.08\n": {1536, 1000, 1000, 23836 * time.Microsecond},
		"6m      10      =10      120m        0.08s   1631.28    3856.75       0.00\n": {6 << 20, 10, 10, 77135 * time.Microsecond},
	} {
		if got := r.String(); got != want {
			t.Errorf("\n got %q\nwant %q", got, want)
		}
	}
}
