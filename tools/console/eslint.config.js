import js from "@eslint/js";
import globals from "globals";

const MARKUP_SINKS = "/^(innerHTML|outerHTML|insertAdjacentHTML|setHTMLUnsafe|srcdoc)$/";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-console": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-syntax": [
        "error",
        { selector: `Identifier[name=${MARKUP_SINKS}]`, message: "Cells must stay text: build nodes with element()." },
      ],
    },
  },
];
