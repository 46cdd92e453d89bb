package group

import (
	"fmt"
	"reflect"
	"unsafe"
)

// A Number is a type that collective calls take slices of.
type Number interface {
	ordered | ~complex64 | ~complex128
}

type ordered interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr | ~float32 | ~float64
}

// An Op is how [AllReduce] combines two numbers. Each does as Go's operator or built-in
// function does: integers wrap around, and a NaN wins a Min or a Max.
type Op uint8

// The operations. Complex numbers have only the first two.
const (
	Sum Op = iota + 1
	Product
	Min
	Max
)

// String returns a name such as "sum".
func (op Op) String() string {
	if op < Sum || op > Max {
		return fmt.Sprintf("Op(%d)", uint8(op))
	}
	return [...]string{Sum: "sum", Product: "product", Min: "min", Max: "max"}[op]
}

// kindOf returns T's kind, with a width that is the same on every machine.
func kindOf[T Number]() reflect.Kind {
	kind, wide := reflect.TypeFor[T]().Kind(), unsafe.Sizeof(T(0)) == 8
	switch {
	case kind == reflect.Int && wide:
		return reflect.Int64
	case kind == reflect.Int:
		return reflect.Int32
	case kind != reflect.Uint && kind != reflect.Uintptr:
		return kind
	case wide:
		return reflect.Uint64
	}
	return reflect.Uint32
}

func bytesOf[T Number](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(T(0))))
}

// numbersOf is the reverse of bytesOf. The bytes must be aligned for T.
func numbersOf[T Number](b []byte) []T {
	if len(b) == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&b[0])), len(b)/int(unsafe.Sizeof(T(0))))
}

// A combiner sets each number of into to the result of op on it and its counterpart in from.
type combiner func(op Op, into, from []byte)

var combiners = [...]combiner{
	reflect.Int8: combineOrdered[int8], reflect.Uint8: combineOrdered[uint8],
	reflect.Int16: combineOrdered[int16], reflect.Uint16: combineOrdered[uint16],
	reflect.Int32: combineOrdered[int32], reflect.Uint32: combineOrdered[uint32],
	reflect.Int64: combineOrdered[int64], reflect.Uint64: combineOrdered[uint64],
	reflect.Float32: combineOrdered[float32], reflect.Float64: combineOrdered[float64],
	reflect.Complex64: combineArithmetic[complex64], reflect.Complex128: combineArithmetic[complex128],
}

func combineOrdered[T ordered](op Op, into, from []byte) {
	a := numbersOf[T](into)
	b := numbersOf[T](from)[:len(a)]
	switch op {
	case Min:
		for i := range a {
			a[i] = min(a[i], b[i])
		}
	case Max:
		for i := range a {
			a[i] = max(a[i], b[i])
		}
	default:
		combineArithmetic[T](op, into, from)
	}
}

func combineArithmetic[T Number](op Op, into, from []byte) {
	a := numbersOf[T](into)
	b := numbersOf[T](from)[:len(a)]
	if op == Product {
		for i := range a {
			a[i] *= b[i]
		}
		return
	}
	// The compiler neither unrolls nor vectorizes, and sums are most of what jobs reduce.
	i := 0
	for ; i+4 <= len(a); i += 4 {
		x, y := (*[4]T)(a[i:i+4]), (*[4]T)(b[i:i+4])
		x[0] += y[0]
		x[1] += y[1]
		x[2] += y[2]
		x[3] += y[3]
	}
	for ; i < len(a); i++ {
		a[i] += b[i]
	}
}
