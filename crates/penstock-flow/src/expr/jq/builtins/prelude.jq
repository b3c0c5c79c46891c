# The built-ins that are written in jq. Each can call the earlier ones, and those that are written in Rust.

def error(message): message | error;
def debug: .;
def debug(messages): (messages | empty), .;
def stderr: .;
def have_decnum: true;
def have_literal_numbers: true;

def values: select(. != null);
def nulls: select(. == null);
def booleans: select(type == "boolean");
def numbers: select(type == "number");
def strings: select(type == "string");
def arrays: select(type == "array");
def objects: select(type == "object");
# Values sort as null, booleans, numbers, strings, arrays, objects, and `[]` is the least array. So `. >= []`, here and
# in `tostream`, is a quick test for an array or an object.
def iterables: select(. >= []);
def scalars: select(. < []);
def finites: select(isfinite);
def normals: select(isnormal);
def abs: if . < 0 then -. end;

# Streams of results
def range($end_): range(0; $end_);
def repeat(each): def again: each, again; again;
def recurse(next): def visit: ., (next | visit); visit;
def recurse(next; test): recurse(next | select(test));
def while(test; next): def pass: select(test) | ., (next | pass); pass;
def until(test; next): def pass: if test then . else next | pass end; pass;
def isempty(results): first((results | false), true);
def nth($at; results): if $at >= 0 then first(skip($at; results)) else error("nth doesn't support negative indices") end;
def add(results): reduce results as $result (null; . + $result);
def any(results; test): first((results | select(test) | true), false);
def all(results; test): first((results | select(test | not) | false), true);
def IN(candidates): any(candidates == .; .);
def IN(source; candidates): any(source == candidates; .);

# Arrays
def first: .[0];
def last: .[-1];
def nth($at): .[$at];
def any(test): any(.[]; test);
def all(test): all(.[]; test);
def any: any(.);
def all: all(.);
def sort_by(key): _sort_by(map([key]));
def group_by(key): _group_by(map([key]));
def unique_by(key): _unique_by(map([key]));
def min_by(key): _min_by(map([key]));
def max_by(key): _max_by(map([key]));
def in(container): . as $member | container | has($member);
def inside(whole): . as $part | whole | contains($part);
def index($part): indices($part)[0];
def rindex($part): indices($part)[-1:][0];
def transpose: [range(map(length) | max // 0) as $column | map(.[$column])];
def combinations: if length == 0 then [] else .[0][] as $head | [$head] + (.[1:] | combinations) end;
def combinations(count): [range(count) as $_ | .] | combinations;
def flatten($depth):
  def items($left): .[] | if type == "array" and $left != 0 then items($left - 1) end;
  if $depth < 0 then error("flatten depth must not be negative") else [items($depth)] end;
def flatten: flatten(infinite);

# Objects and paths
def map_values(change): .[] |= change;
def with_entries(change): to_entries | map(change) | from_entries;
def paths(test): path(.. | select(test)) | select(. != []);
def paths: skip(1; path(..));
def del(targets): delpaths([path(targets)]);
def pick(targets): . as $source | reduce path(targets) as $at (null; setpath($at; $source | getpath($at)));
def walk(change):
  def visit: if type == "array" then map(visit) elif type == "object" then .[] |= visit end | change;
  visit;
def INDEX(rows; key): add({}, (rows | {(key | tostring): .}));
def INDEX(key): INDEX(.[]; key);
def JOIN($table; rows; key): rows | [., $table[key]];
def JOIN($table; rows; key; combine): JOIN($table; rows; key) | combine;
def JOIN($table; key): [JOIN($table; .[]; key)];

def tostream:
  def events($at):
    if . >= [] and length > 0
    then keys_unsorted as $members | ($members[] as $member | .[$member] | events($at + [$member])), [$at + $members[-1:]]
    else [$at, .] end;
  events([]);
# The state is the value so far, and whether it is whole.
def fromstream(events):
  foreach events as $event ([];
    if .[1] then null else .[0] end
    | if $event | length == 2 then [setpath($event[0]; $event[1]), ($event[0] | length == 0)]
      else [., ($event[0] | length == 1)] end;
    select(.[1])[0]);
def truncate_stream(events): . as $levels | null | events | select(.[0] | length > $levels) | .[0] |= .[$levels:];

# Strings. `_cut` gives the text between the matches, and for each match an object of its named groups.
def trimstr($both): ltrimstr($both) | rtrimstr($both);
def test(pattern; flags): _test(pattern; flags);
def match(pattern; flags): _matches(pattern; flags)[];
def capture(pattern; flags): _cut(pattern; flags)[] | objects;
def scan($re; $options): match($re; "g" + $options) | if .captures == [] then .string else .captures | map(.string) end;
def split($re; $options): _cut($re; $options + "g") | map(strings);
def splits($re; $options): split($re; $options)[];
def sub($re; replacement; $options): _splice(_cut($re; $options) | map(if type == "object" then [replacement] end))[];
def gsub($re; replacement; flags): sub($re; replacement; flags + "g");
def _with_flags:
  if type == "string" then [.] elif type == "array" and . != [] then . else error("\(type) not a string or array") end;
def test($re): if $re | type == "string" then _test($re; null) else ($re | _with_flags) as $it | _test($it[0]; $it[1]) end;
def match($re): ($re | _with_flags) as $it | match($it[0]; $it[1]);
def capture($re): ($re | _with_flags) as $it | capture($it[0]; $it[1]);
def scan($re): scan($re; null);
def splits($re): splits($re; null);
def sub($re; replacement): sub($re; replacement; null);
def gsub($re; replacement): sub($re; replacement; "g");

def todateiso8601: strftime("%FT%TZ");
def todate: todateiso8601;
def fromdate: fromdateiso8601;
