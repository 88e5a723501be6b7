"""What a program is, as plain data: element types, layouts, codelet code and the program tree."""
