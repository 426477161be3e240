package eddy

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"unsafe"
)

// A Definition is a registered function.
type Definition struct {
	name, role, doc string
	keepsFields     bool
	// Runs for the manifest, and again for each node that opens the function.
	build func(f *function)
}

// Doc gives the description that `eddy plugin inspect` shows.
func (d *Definition) Doc(text string) { d.doc = text }

// KeepFields makes the host merge each output of a convert, process or lookup function into its input record.
func (d *Definition) KeepFields() *Definition {
	d.keepsFields = true
	return d
}

var definitions []*Definition

func register(name, role string, build func(f *function)) *Definition {
	d := &Definition{name: name, role: role, build: build}
	definitions = append(definitions, d)
	return d
}

// A function is one node's copy of a definition: what its handlers declared, and its role's driver.
type function struct {
	name, role    string
	manifest      object
	outputs       []namedPort
	reads, writes [extraColumns]bool
	config        []configField
	validators    []Validator
	shared        *sharedState
	setsTimers    bool

	// Only the one for its role is set. Convert and trigger share the first.
	stateless func(b *batch, s *sink)
	process   processDriver
	lookup    lookupDriver
	aggregate aggregateDriver
}

// A configField may be in the parameters of several handlers.
type configField struct {
	schema object
	layout layout
	copies []unsafe.Pointer
}

func (f *function) addConfig(field reflect.StructField, at unsafe.Pointer) {
	field.Offset = 0
	parts, schemas := layoutOfFields([]reflect.StructField{field})
	schema := schemas[0]
	index := slices.IndexFunc(f.config, func(other configField) bool { return other.schema["name"] == schema["name"] })
	if index < 0 {
		index, f.config = len(f.config), append(f.config, configField{schema: schema, layout: parts})
	} else if !reflect.DeepEqual(f.config[index].schema, schema) {
		panicf("the handlers of %s declare the config field %s differently", f.name, field.Name)
	}
	f.config[index].copies = append(f.config[index].copies, at)
}

func (f *function) list(field string, item any) {
	items, _ := f.manifest[field].([]any)
	f.manifest[field] = append(items, item)
}

func (d *Definition) instantiate() *function {
	f := &function{name: d.name, role: d.role, manifest: object{"name": d.name, "role": d.role}}
	d.build(f)
	return f
}

func (d *Definition) describe() object {
	f := d.instantiate()
	if d.doc != "" {
		f.manifest["doc"] = d.doc
	}
	if d.keepsFields {
		f.manifest["keep_fields"] = true
	}
	if f.role != "trigger" {
		f.manifest["outputs"] = []any{}
	}
	for _, output := range f.outputs {
		f.list("outputs", object{"name": output.name, "port": output.port.describe()})
	}
	for column, name := range columnNames {
		if f.reads[column] {
			f.list("reads", name)
		}
		if f.writes[column] {
			f.list("writes", name)
		}
	}
	var config []object
	for _, field := range f.config {
		config = append(config, field.schema)
	}
	if config != nil {
		f.manifest["config"] = (&port{schema: structSchema("Config", config)}).describe()
	}
	return f.manifest
}

func describe() string {
	functions := []object{}
	for _, d := range definitions {
		functions = append(functions, d.describe())
	}
	text, err := json.Marshal(object{"functions": functions})
	if err != nil {
		panicf("cannot write the manifest: %v", err)
	}
	return string(text)
}

func open(name, config string) (*function, error) {
	index := slices.IndexFunc(definitions, func(d *Definition) bool { return d.name == name })
	if index < 0 {
		return nil, fmt.Errorf("there is no function `%s`", name)
	}
	f := definitions[index].instantiate()
	for _, field := range f.config {
		var rest string
		for _, at := range field.copies {
			var err error
			if rest, err = field.layout.decode(config, at); err != nil {
				return nil, err
			}
		}
		config = rest
	}
	for _, validator := range f.validators {
		if err := validator.Validate(); err != nil {
			return nil, err
		}
	}
	return f, nil
}
