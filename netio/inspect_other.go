//go:build !unix

package netio

import (
	"os"
	"runtime"
)

func inspect(*os.File) (_ socketState, problem string) {
	return socketState{}, "cannot be used on " + runtime.GOOS
}
