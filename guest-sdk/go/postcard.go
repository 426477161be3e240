package eddy

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

var errTruncated = errors.New("the value does not match its schema")

// decode overwrites the value at base from the front of in, and returns what is left.
// Strings share in's memory, so that a record costs no allocation.
func (l layout) decode(in string, base unsafe.Pointer) (string, error) {
	for i := range l {
		p := &l[i]
		at := unsafe.Add(base, p.offset)
		switch p.kind {
		case float64Part:
			if len(in) < 8 {
				return "", errTruncated
			}
			*(*[8]byte)(at) = *(*[8]byte)(unsafe.Pointer(unsafe.StringData(in)))
			in = in[8:]
			continue
		case float32Part, bytePart:
			size := 1
			if p.kind == float32Part {
				size = 4
			}
			if len(in) < size {
				return "", errTruncated
			}
			in = in[copy(unsafe.Slice((*byte)(at), size), in):]
			continue
		case decimalPart:
			var err error
			if in, err = p.decimal.decode(in, (*Decimal)(at)); err != nil {
				return "", err
			}
			continue
		}

		// Every other kind starts with a LEB128 number.
		var n uint64
		for shift := uint(0); ; shift += 7 {
			if len(in) == 0 {
				return "", errTruncated
			}
			next := in[0]
			in = in[1:]
			n |= uint64(next&0x7f) << (shift & 63)
			if next < 0x80 {
				break
			}
		}
		switch p.kind {
		case stringPart:
			if n > uint64(len(in)) {
				return "", errTruncated
			}
			*(*string)(at), in = in[:n], in[n:]
		case uint64Part:
			*(*uint64)(at) = n
		case int64Part:
			*(*int64)(at) = unzigzag(n)
		default:
			var err error
			if in, err = p.decodeRest(n, in, at); err != nil {
				return "", err
			}
		}
	}
	return in, nil
}

// decodeRest handles the less common kinds, given their leading number.
func (p *part) decodeRest(n uint64, in string, at unsafe.Pointer) (rest string, err error) {
	switch p.kind {
	case uint16Part:
		*(*uint16)(at) = uint16(n)
	case uint32Part:
		*(*uint32)(at) = uint32(n)
	case int16Part:
		*(*int16)(at) = int16(unzigzag(n))
	case int32Part:
		*(*int32)(at) = int32(unzigzag(n))
	case timePart:
		*(*time.Time)(at) = fromMicros(unzigzag(n))
	case enumPart:
		if n >= uint64(len(p.variants)) {
			return "", errTruncated
		}
		*(*string)(at) = p.variants[n]
	case bytesPart, jsonPart:
		if n > uint64(len(in)) {
			return "", errTruncated
		}
		if p.kind == jsonPart {
			return in[n:], decodeJSON(in[:n], p.typ, at)
		}
		*(*[]byte)(at) = []byte(in[:n])
		return in[n:], nil
	case optionPart:
		*(*unsafe.Pointer)(at) = nil
		if n != 0 {
			*(*unsafe.Pointer)(at) = reflect.New(p.typ.Elem()).UnsafePointer()
			return p.item.decode(in, *(*unsafe.Pointer)(at))
		}
	case listPart:
		list := reflect.NewAt(p.typ, at).Elem()
		list.SetZero()
		if len(p.item) > 0 && n > uint64(len(in)) {
			return "", errTruncated
		}
		list.Grow(int(n))
		list.SetLen(int(n))
		for i := 0; i < int(n) && err == nil; i++ {
			in, err = p.item.decode(in, list.Index(i).Addr().UnsafePointer())
		}
	case mapPart:
		entries := reflect.MakeMap(p.typ)
		reflect.NewAt(p.typ, at).Elem().Set(entries)
		key, item := reflect.New(p.typ.Key()), reflect.New(p.typ.Elem())
		for ; n > 0 && err == nil; n-- {
			if in, err = stringLayout.decode(in, key.UnsafePointer()); err == nil {
				in, err = p.item.decode(in, item.UnsafePointer())
				entries.SetMapIndex(key.Elem(), item.Elem())
			}
		}
	}
	return in, err
}

var stringLayout = layout{{kind: stringPart}}

// encode appends the value at base to out.
func (l layout) encode(out []byte, base unsafe.Pointer) ([]byte, error) {
	for i := range l {
		p := &l[i]
		at := unsafe.Add(base, p.offset)
		switch p.kind {
		case stringPart:
			out = appendString(out, *(*string)(at))
		case float64Part:
			out = append(out, 0, 0, 0, 0, 0, 0, 0, 0)
			*(*[8]byte)(out[len(out)-8:]) = *(*[8]byte)(at)
		case uint64Part:
			out = binary.AppendUvarint(out, *(*uint64)(at))
		case int64Part:
			out = binary.AppendVarint(out, *(*int64)(at))
		default:
			var err error
			if out, err = p.encodeRest(out, at); err != nil {
				return out, err
			}
		}
	}
	return out, nil
}

// encodeRest handles the less common kinds.
func (p *part) encodeRest(out []byte, at unsafe.Pointer) (_ []byte, err error) {
	switch p.kind {
	case bytePart:
		out = append(out, *(*byte)(at))
	case float32Part:
		out = binary.LittleEndian.AppendUint32(out, *(*uint32)(at))
	case uint16Part:
		out = binary.AppendUvarint(out, uint64(*(*uint16)(at)))
	case uint32Part:
		out = binary.AppendUvarint(out, uint64(*(*uint32)(at)))
	case int16Part:
		out = binary.AppendVarint(out, int64(*(*int16)(at)))
	case int32Part:
		out = binary.AppendVarint(out, int64(*(*int32)(at)))
	case timePart:
		out = binary.AppendVarint(out, (*time.Time)(at).UnixMicro())
	case decimalPart:
		return p.decimal.encode(out, *(*Decimal)(at))
	case bytesPart:
		out = appendString(out, *(*[]byte)(at))
	case enumPart:
		index := slices.Index(p.variants, *(*string)(at))
		if index < 0 {
			return out, fmt.Errorf("%q is not a variant of %v", *(*string)(at), p.typ)
		}
		out = binary.AppendUvarint(out, uint64(index))
	case jsonPart:
		var text []byte
		text, err = encodeJSON(p.typ, at)
		out = appendString(out, text)
	case optionPart:
		if item := *(*unsafe.Pointer)(at); item != nil {
			return p.item.encode(append(out, 1), item)
		}
		out = append(out, 0)
	case listPart:
		list := reflect.NewAt(p.typ, at).Elem()
		out = binary.AppendUvarint(out, uint64(list.Len()))
		for i := 0; i < list.Len() && err == nil; i++ {
			out, err = p.item.encode(out, list.Index(i).Addr().UnsafePointer())
		}
	case mapPart:
		// Sorted, since a map's own order differs between runs.
		entries := reflect.NewAt(p.typ, at).Elem()
		keys := entries.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		out = binary.AppendUvarint(out, uint64(len(keys)))
		item := reflect.New(p.typ.Elem())
		for i := 0; i < len(keys) && err == nil; i++ {
			item.Elem().Set(entries.MapIndex(keys[i]))
			out, err = p.item.encode(appendString(out, keys[i].String()), item.UnsafePointer())
		}
	}
	return out, err
}

func unzigzag(n uint64) int64 { return int64(n>>1) ^ -int64(n&1) }

func appendString[T string | []byte](out []byte, text T) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

// decodeJSON keeps the numbers in an `any` as json.Number, so that 64-bit integers stay exact.
func decodeJSON(text string, t reflect.Type, at unsafe.Pointer) error {
	target := reflect.NewAt(t, at)
	target.Elem().SetZero()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(target.Interface())
}

func encodeJSON(t reflect.Type, at unsafe.Pointer) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(reflect.NewAt(t, at).Interface())
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}
