// Prints the field numbers with which an API server stores Kubernetes' own kinds.
// `make protobuf-fields` writes them to src/hangar/_kube/protobuf_fields.json.
package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
)

// These have a JSON form of their own, which protobuf.py knows.
var special = []string{"Time", "MicroTime", "Duration", "Quantity", "IntOrString", "RawExtension", "FieldsV1"}

var messages = map[string]map[string][3]string{}

func nameOf(t reflect.Type) string {
	path := strings.Split(t.PkgPath(), "/")
	return strings.Join(append(path[len(path)-2:], t.Name()), ".")
}

func typeOf(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return typeOf(t.Elem())
	case reflect.String, reflect.Bool:
		return t.Kind().String()
	case reflect.Map:
		return "{}" + typeOf(t.Elem())
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return "bytes"
		}
		if _, isMessage := t.MethodByName("Marshal"); isMessage {
			return "Items"
		}
		return "[]" + typeOf(t.Elem())
	case reflect.Struct:
		if slices.Contains(special, t.Name()) {
			return t.Name()
		}
		describe(t)
		return nameOf(t)
	}
	return "int"
}

func describe(t reflect.Type) {
	if messages[nameOf(t)] != nil {
		return
	}
	fields := map[string][3]string{}
	messages[nameOf(t)] = fields
	for i := range t.NumField() {
		field := t.Field(i)
		tag := strings.Split(field.Tag.Get("protobuf"), ",")
		if len(tag) < 2 {
			continue
		}
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		zero := "keep"
		if strings.Contains(options, "omit") && field.Type.Kind() != reflect.Pointer {
			zero = "omit"
		}
		fields[tag[1]] = [3]string{name, typeOf(field.Type), zero}
	}
}

func printSection[V any](name string, entries map[string]V, end string) {
	lines := []string{}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		value, _ := json.Marshal(entries[key])
		lines = append(lines, fmt.Sprintf("%q:%s", key, value))
	}
	fmt.Printf("%q:{\n%s\n}%s\n", name, strings.Join(lines, ",\n"), end)
}

func main() {
	kinds := map[string]string{}
	for kind, t := range scheme.Scheme.AllKnownTypes() {
		_, isObject := t.FieldByName("ObjectMeta")
		isLongGone := kind.Group == "extensions" || kind.Group == "apps" && kind.Version != "v1"
		if isObject && !isLongGone && !strings.HasSuffix(kind.Kind, "Review") {
			kinds[kind.GroupVersion().String()+"/"+kind.Kind] = typeOf(t)
		}
	}
	typeOf(reflect.TypeFor[meta.PartialObjectMetadata]())
	fmt.Println("{")
	printSection("kinds", kinds, ",")
	printSection("messages", messages, "}")
}
