// RUN: tile-opt %s --split-input-file --verify-diagnostics

nonsense // expected-error {{unknown operation}}

// -----

// expected-error@below {{unknown}}
// expected-error-re @below {{operation '{{[a-z]+}}'}}
nonsense

// -----

nonsense
// expected-error @above {{unknown}}
// expected-error @-2 {{nonsense}}
