package eddy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"
)

// A layout says where a type's parts are in memory, in the order in which postcard has them. Structs are flattened,
// so most records are read and written in one loop, with no reflection and no calls.
type layout []part

type part struct {
	kind   partKind
	offset uintptr
	// The part's own type, for the kinds that need reflection.
	typ reflect.Type
	// Of an option, a list or a map.
	item     layout
	variants []string
	decimal  *decimalCodec
}

type partKind uint8

const (
	stringPart partKind = iota
	float64Part
	uint64Part
	int64Part
	bytePart
	float32Part
	uint16Part
	uint32Part
	int16Part
	int32Part
	bytesPart
	timePart
	decimalPart
	jsonPart
	enumPart
	optionPart
	listPart
	mapPart
)

var scalars = map[reflect.Kind]struct {
	kind   partKind
	schema string
}{
	reflect.Bool: {bytePart, "bool"}, reflect.String: {stringPart, "string"},
	reflect.Float32: {float32Part, "f32"}, reflect.Float64: {float64Part, "f64"},
	reflect.Uint8: {bytePart, "u8"}, reflect.Uint16: {uint16Part, "u16"}, reflect.Uint32: {uint32Part, "u32"},
	reflect.Uint64: {uint64Part, "u64"}, reflect.Uint: {uint64Part, "u64"},
	reflect.Int8: {bytePart, "i8"}, reflect.Int16: {int16Part, "i16"}, reflect.Int32: {int32Part, "i32"},
	reflect.Int64: {int64Part, "i64"}, reflect.Int: {int64Part, "i64"},
}

type object = map[string]any

// panicf rejects a plugin's types while the manifest is created. The host reports the panic when it loads the plugin.
func panicf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}

func variantsOf(t reflect.Type) []string {
	if t.Kind() == reflect.String {
		if enum, ok := reflect.Zero(t).Interface().(Enum); ok {
			return enum.Variants()
		}
	}
	return nil
}

// layoutOf returns a type's layout and its schema. enclosing is the types that contain it.
func layoutOf(t reflect.Type, enclosing ...reflect.Type) (layout, any) {
	return createTaggedLayout(t, "", enclosing)
}

func isDecimalOrDate(t reflect.Type) bool {
	return t == reflect.TypeFor[Decimal]() || t == reflect.TypeFor[Date]()
}

// createTaggedLayout is layoutOf for a field whose `decimal` tag is decimalTag.
func createTaggedLayout(t reflect.Type, decimalTag string, enclosing []reflect.Type) (layout, any) {
	if slices.Contains(enclosing, t) {
		panicf("%v contains itself, so it has no schema; wrap the inner use in eddy.JSON", t)
	}
	enclosing = append(enclosing, t)
	if t == reflect.TypeFor[Decimal]() {
		codec := newDecimalCodec(cmp.Or(decimalTag, "18,3"))
		return layout{{kind: decimalPart, decimal: codec}}, codec.describe()
	}
	if decimalTag != "" && t.Kind() != reflect.Pointer && t.Kind() != reflect.Slice && t.Kind() != reflect.Map {
		panicf("the tag `decimal:%q` is for an eddy.Decimal, and not for %v", decimalTag, t)
	}
	container := func(kind partKind, name string) (layout, any) {
		item, schema := createTaggedLayout(t.Elem(), decimalTag, enclosing)
		return layout{{kind: kind, typ: t, item: item}}, object{name: schema}
	}
	if variants := variantsOf(t); variants != nil {
		named := make([]object, len(variants))
		for i, name := range variants {
			named[i] = object{"name": name}
		}
		return layout{{kind: enumPart, typ: t, variants: variants}}, object{"enum": object{"name": t.Name(), "variants": named}}
	}
	if scalar, ok := scalars[t.Kind()]; ok {
		return layout{{kind: scalar.kind}}, scalar.schema
	}
	switch {
	case t == reflect.TypeFor[time.Time]():
		return layout{{kind: timePart}}, "timestamp"
	case t == reflect.TypeFor[Date]():
		return layout{{kind: int32Part}}, "date"
	case wrapperOf(t) == jsonWrapper:
		return layout{{kind: jsonPart, typ: t.Field(0).Type}}, "json"
	case t == reflect.TypeFor[json.RawMessage]():
		return layout{{kind: jsonPart, typ: t}}, "json"
	case isBytes(t):
		return layout{{kind: bytesPart}}, "bytes"
	case t.Kind() == reflect.Pointer:
		return container(optionPart, "option")
	case t.Kind() == reflect.Slice:
		return container(listPart, "list")
	case t.Kind() == reflect.Map && t.Key().Kind() == reflect.String:
		return container(mapPart, "map")
	case t.Kind() == reflect.Struct && wrapperOf(t) == notWrapper:
		parts, fields := layoutOfFields(fieldsOf(t), enclosing...)
		return parts, structSchema(t.Name(), fields)
	}
	panicf("%v has no schema; wrap it in eddy.JSON", t)
	return nil, nil
}

func structSchema(name string, fields []object) object {
	return object{"struct": object{"name": name, "fields": fields}}
}

// fieldsOf lists a struct's fields. One that is not exported would be lost from a state without a word, so it must
// be marked as skipped.
func fieldsOf(t reflect.Type) []reflect.StructField {
	var fields []reflect.StructField
	for i := range t.NumField() {
		switch field := t.Field(i); {
		case field.Tag.Get("json") == "-":
		case field.Anonymous:
			panicf("%v embeds %s; give the field a name, or use eddy.JSON", t, field.Name)
		case !field.IsExported():
			panicf("the field %s of %v is not exported; export it, or skip it with `json:\"-\"`", field.Name, t)
		default:
			fields = append(fields, field)
		}
	}
	return fields
}

func layoutOfFields(fields []reflect.StructField, enclosing ...reflect.Type) (layout, []object) {
	var parts layout
	schemas := []object{}
	for _, field := range fields {
		inner, schema := createTaggedLayout(field.Type, field.Tag.Get("decimal"), enclosing)
		for _, p := range inner {
			p.offset += field.Offset
			parts = append(parts, p)
		}
		described := object{"name": fieldName(field), "type": schema}
		if text := defaultOf(field); text != nil {
			described["default"] = text
		}
		schemas = append(schemas, described)
	}
	return parts, schemas
}

// fieldName is the name in the `json` tag, or else the field's own in snake case.
func fieldName(field reflect.StructField) string {
	if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
		return name
	}
	letters := []rune(field.Name)
	var name []rune
	for i, letter := range letters {
		if i > 0 && unicode.IsUpper(letter) && letters[i-1] != '_' {
			pluralAcronym := i == len(letters)-2 && letters[i+1] == 's'
			startsWord := i+1 < len(letters) && unicode.IsLower(letters[i+1]) && !pluralAcronym
			if !unicode.IsUpper(letters[i-1]) || startsWord {
				name = append(name, '_')
			}
		}
		name = append(name, unicode.ToLower(letter))
	}
	return string(name)
}

// defaultOf returns the `default` tag as JSON, or nil. For a string, a decimal or a date, the tag is the text itself.
func defaultOf(field reflect.StructField) json.RawMessage {
	tag, ok := field.Tag.Lookup("default")
	if !ok {
		return nil
	}
	text := []byte(tag)
	isOptionalText := field.Type.Kind() == reflect.Pointer && isDecimalOrDate(field.Type.Elem()) && tag != "null"
	if field.Type.Kind() == reflect.String || isDecimalOrDate(field.Type) || isOptionalText {
		text, _ = json.Marshal(tag)
	}
	if err := json.Unmarshal(text, reflect.New(field.Type).Interface()); err != nil {
		panicf("the default of the field %s: %v", field.Name, err)
	}
	return text
}

// Default returns a value with its `default` tags applied, which is what a key with no state starts from.
func Default[T any]() T {
	var value T
	applyDefaults(reflect.ValueOf(&value).Elem())
	return value
}

func applyDefaults(value reflect.Value) {
	t := value.Type()
	if t.Kind() != reflect.Struct || t == reflect.TypeFor[time.Time]() || isDecimalOrDate(t) || wrapperOf(t) != notWrapper {
		return
	}
	for _, field := range fieldsOf(t) {
		inner := value.FieldByIndex(field.Index)
		if text := defaultOf(field); text != nil {
			_ = json.Unmarshal(text, inner.Addr().Interface()) // defaultOf has tried it.
		} else if variants := variantsOf(field.Type); variants != nil {
			inner.SetString(variants[0])
		} else {
			applyDefaults(inner)
		}
	}
}
