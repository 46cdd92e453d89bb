package core

import (
	"errors"
	"io"
	"runtime"
	"syscall"
)

// Storage is a file, or what acts as one. Its calls may block.
type Storage interface {
	io.ReaderAt
	io.WriterAt
}

// A FileRange is some bytes of a file. The zero FileRange has no file.
type FileRange struct {
	Storage     Storage
	Offset, Len int64
}

// Slice returns n bytes of r, from an offset into it.
func (r FileRange) Slice(offset, n int64) FileRange {
	return FileRange{r.Storage, r.Offset + offset, n}
}

// Overlaps reports whether r and other have an offset in common, whatever their files.
func (r FileRange) Overlaps(other FileRange) bool {
	return r.Offset < other.Offset+other.Len && other.Offset < r.Offset+r.Len
}

// ErrFileShort is what Read returns if the file ends within the range.
var ErrFileShort = &Error{Code: File, Detail: "the file ends before the range does"}

// Read fills buf from r. It blocks, so it must run in the Background.
func (r FileRange) Read(buf []byte) *Error {
	n, err := r.Storage.ReadAt(buf, r.Offset)
	switch {
	case n == len(buf):
		return nil
	case err == nil || errors.Is(err, io.EOF):
		return ErrFileShort
	}
	return fileError(err)
}

// Write stores buf in r. It blocks, so it must run in the Background. If there is no room,
// the error has ENOSPC.
func (r FileRange) Write(buf []byte) *Error {
	n, err := r.Storage.WriteAt(buf, r.Offset)
	switch {
	case err != nil:
		return fileError(err)
	case n < len(buf):
		return fileError(io.ErrShortWrite)
	}
	return nil
}

// Windows' ERROR_HANDLE_DISK_FULL and ERROR_DISK_FULL.
const windowsHandleDiskFull, windowsDiskFull = 39, 112

func fileError(err error) *Error {
	e := &Error{Code: File, Detail: err.Error()}
	errno, _ := errors.AsType[syscall.Errno](err)
	onWindows := runtime.GOOS == "windows" && (errno == windowsHandleDiskFull || errno == windowsDiskFull)
	if errno == syscall.ENOSPC || errno == syscall.EDQUOT || onWindows {
		e.Errno = ENOSPC
	}
	return e
}
