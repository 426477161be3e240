package eddy

import (
	"encoding/binary"
	"reflect"
	"strings"
	"time"
	"unsafe"
)

const signBit = 1 << 63

// A keyCodec implements the order-preserving key encoding of wit/README.md for one type.
type keyCodec struct {
	// The scalars of the type, with its structs flattened.
	fields []keyField
	// In a struct, strings are escaped and terminated.
	isStruct bool
}

type keyField struct {
	kind   keyKind
	offset uintptr
	size   uintptr
}

type keyKind uint8

const (
	boolKey keyKind = iota
	unsignedKey
	signedKey
	timeKey
	stringKey
	bytesKey
)

func newKeyCodec(t reflect.Type) *keyCodec {
	codec := &keyCodec{isStruct: t.Kind() == reflect.Struct}
	codec.addFields(t, 0)
	return codec
}

func (c *keyCodec) addFields(t reflect.Type, offset uintptr) {
	field := keyField{offset: offset, size: t.Size()}
	_, schema := layoutOf(t)
	switch schema {
	case "bool":
		field.kind = boolKey
	case "u8", "u16", "u32", "u64":
		field.kind = unsignedKey
	case "i8", "i16", "i32", "i64", "date":
		field.kind = signedKey
	case "timestamp":
		field.kind = timeKey
	case "string":
		field.kind = stringKey
	case "bytes":
		field.kind = bytesKey
	default:
		if t.Kind() != reflect.Struct || schema == "json" || t == reflect.TypeFor[Decimal]() {
			panicf("%v cannot be a key; use bool, an integer, string, []byte, time.Time, eddy.Date or a struct of those", t)
		}
		for _, inner := range fieldsOf(t) {
			c.addFields(inner.Type, offset+inner.Offset)
		}
		return
	}
	c.fields = append(c.fields, field)
}

// encode appends the key at base.
func (c *keyCodec) encode(out []byte, base unsafe.Pointer) []byte {
	for _, field := range c.fields {
		switch at := unsafe.Add(base, field.offset); field.kind {
		case boolKey:
			out = append(out, *(*byte)(at))
		case unsignedKey:
			out = binary.BigEndian.AppendUint64(out, loadUnsigned(at, field.size))
		case signedKey:
			unusedBits := 64 - 8*field.size
			extended := int64(loadUnsigned(at, field.size)<<unusedBits) >> unusedBits
			out = binary.BigEndian.AppendUint64(out, uint64(extended)^signBit)
		case timeKey:
			out = binary.BigEndian.AppendUint64(out, uint64((*time.Time)(at).UnixMicro())^signBit)
		case stringKey:
			out = c.encodeString(out, *(*string)(at))
		case bytesKey:
			out = c.encodeString(out, view(*(*[]byte)(at)))
		}
	}
	return out
}

func (c *keyCodec) encodeString(out []byte, text string) []byte {
	if !c.isStruct {
		return append(out, text...)
	}
	return append(append(out, strings.ReplaceAll(text, "\x00", "\x00\x01")...), 0, 0)
}

// decode overwrites the key at base. The host has validated in.
func (c *keyCodec) decode(in string, base unsafe.Pointer) {
	for _, field := range c.fields {
		var text string
		switch at := unsafe.Add(base, field.offset); field.kind {
		case boolKey:
			*(*bool)(at), in = in[0] != 0, in[1:]
		case stringKey:
			*(*string)(at), in = c.decodeString(in)
		case bytesKey:
			text, in = c.decodeString(in)
			*(*[]byte)(at) = []byte(text)
		case timeKey:
			*(*time.Time)(at), in = fromMicros(decodeSigned(in)), in[8:]
		case signedKey:
			storeUnsigned(at, field.size, uint64(decodeSigned(in)))
			in = in[8:]
		case unsignedKey:
			storeUnsigned(at, field.size, uint64(decodeSigned(in))^signBit)
			in = in[8:]
		}
	}
}

func (c *keyCodec) decodeString(in string) (text, rest string) {
	if !c.isStruct {
		return in, ""
	}
	text, rest, _ = strings.Cut(in, "\x00\x00")
	return strings.ReplaceAll(text, "\x00\x01", "\x00"), rest
}

func decodeSigned(in string) int64 { return int64(binary.BigEndian.Uint64([]byte(in[:8])) ^ signBit) }

func loadUnsigned(at unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 1:
		return uint64(*(*uint8)(at))
	case 2:
		return uint64(*(*uint16)(at))
	case 4:
		return uint64(*(*uint32)(at))
	}
	return *(*uint64)(at)
}

func storeUnsigned(at unsafe.Pointer, size uintptr, value uint64) {
	switch size {
	case 1:
		*(*uint8)(at) = uint8(value)
	case 2:
		*(*uint16)(at) = uint16(value)
	case 4:
		*(*uint32)(at) = uint32(value)
	default:
		*(*uint64)(at) = value
	}
}
