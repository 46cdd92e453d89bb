package simulate

import "runtime"

// garbagePerCore is how much garbage may gather for each core. A run makes megabytes
// of it and keeps next to nothing, so by default the collector would never rest.
const garbagePerCore = 32 << 20

// ballast raises the collector's goal. Unlike a memory limit, it does no harm when a
// run needs more, and as it is never touched it takes no memory itself.
var ballast []byte

func tuneCollector() {
	ballast = make([]byte, runtime.GOMAXPROCS(0)*garbagePerCore)
	runtime.KeepAlive(ballast)
}
