tools:
  - class_name: examples.calculator_tool.Calculator
    config:
      type: native
    tool_schema:
      type: function
      function:
        name: calculator
        description: Add, subtract or multiply two whole numbers.
        parameters:
          type: object
          properties:
            expression:
              type: string
              description: Such as 12 * 34.
          required: [expression]
