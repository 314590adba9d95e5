// Command reference prints the manual's page on the findings or, from the CRD that it is given, on the fields of a GPUPool.
package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

const preface = "# GPUPool reference\n\n`make generate` writes this page from the CRD. [Pools](pools.md) explains how they work.\n" +
	"A duration is written like `90s` or `1h30m`.\n"

const tableHead = "| Field | Type | Default | Meaning |\n|---|---|---|---|\n"

type schema = apiextensions.JSONSchemaProps

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: reference findings|CRD.yaml")
		os.Exit(2)
	}
	if os.Args[1] == "findings" {
		fmt.Print(findingsPage())
		return
	}
	text, err := page(os.Args[1])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Print(text)
}

func page(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	var crd apiextensions.CustomResourceDefinition
	if err := yaml.Unmarshal(data, &crd); err != nil {
		return "", err
	}
	if len(crd.Spec.Versions) != 1 || crd.Spec.Versions[0].Schema == nil {
		return "", errors.New(path + " is no CRD with one version")
	}
	root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
	spec := root.Properties["spec"]
	var top, sections strings.Builder
	for _, name := range slices.Sorted(maps.Keys(spec.Properties)) {
		field := spec.Properties[name]
		if inner := rows("", field); inner != "" {
			fmt.Fprintf(&sections, "\n## spec.%s\n\n%s%s", name, paragraph(field), tableHead+inner)
		} else {
			top.WriteString(row(name, field, slices.Contains(spec.Required, name)))
		}
	}
	status := rows("", root.Properties["status"])
	return preface + "\n## spec\n\n" + paragraph(spec) + tableHead + top.String() + sections.String() + "\n## status\n\n" + tableHead + status, nil
}

// rows lists all the fields within an object. Kubernetes documents its own selectors and conditions.
func rows(prefix string, object schema) string {
	_, selector := object.Properties["matchExpressions"]
	_, condition := object.Properties["lastTransitionTime"]
	if selector || condition {
		return ""
	}
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(object.Properties)) {
		field := object.Properties[name]
		b.WriteString(row(prefix+name, field, slices.Contains(object.Required, name)))
		if field.Items != nil {
			b.WriteString(rows(prefix+name+"[].", *field.Items.Schema))
		}
		b.WriteString(rows(prefix+name+".", field))
	}
	return b.String()
}

func row(name string, field schema, required bool) string {
	value := ""
	if field.Default != nil && string(field.Default.Raw) != "{}" {
		value = "`" + string(field.Default.Raw) + "`"
	} else if required {
		value = "required"
	}
	escape := strings.NewReplacer("|", `\|`).Replace
	return fmt.Sprintf("| `%s` | %s | %s | %s |\n", name, typeOf(field), escape(value), escape(meaning(field)))
}

func typeOf(field schema) string {
	switch {
	case field.XIntOrString:
		return "integer or string"
	case field.Items != nil:
		return "list of " + typeOf(*field.Items.Schema)
	case field.AdditionalProperties != nil && field.AdditionalProperties.Schema != nil:
		return "map of " + typeOf(*field.AdditionalProperties.Schema)
	case field.Format == "date-time":
		return "time"
	case strings.Contains(field.Pattern, "ms|"):
		return "duration"
	case len(field.Enum) > 0:
		var values []string
		for _, value := range field.Enum {
			values = append(values, "`"+strings.Trim(string(value.Raw), `"`)+"`")
		}
		return strings.Join(values, ", ")
	}
	return field.Type
}

func paragraph(field schema) string {
	if words := meaning(field); words != "" {
		return words + "\n\n"
	}
	return ""
}

func meaning(field schema) string {
	words := strings.Fields(field.Description)
	if strings.HasPrefix(field.Description, "Duration is a span") { // the type's comment, which says nothing of the field
		words = nil
	}
	switch {
	case field.Minimum != nil && field.Maximum != nil:
		words = append(words, fmt.Sprintf("From %.0f to %.0f.", *field.Minimum, *field.Maximum))
	case field.Minimum != nil:
		words = append(words, fmt.Sprintf("At least %.0f.", *field.Minimum))
	case field.Maximum != nil:
		words = append(words, fmt.Sprintf("At most %.0f.", *field.Maximum))
	case field.MaxItems != nil:
		words = append(words, fmt.Sprintf("At most %d items.", *field.MaxItems))
	}
	for _, rule := range field.XValidations {
		if rule.Message != "" {
			words = append(words, "Rule: "+rule.Message+".")
		}
	}
	return strings.ReplaceAll(strings.Join(words, " "), "<", "&lt;")
}
