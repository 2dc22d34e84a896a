"""Scripts that might tell an interpreter that was held in a pool from one that was just started.

Each case is the code, or a dict of the arguments to `run`.
"""

VARIABLES = {
    "PLAIN": "1",
    "EMPTY": "",
    "AWKWARD": " a=b\n'\"$(x) \\ é \x01\x7f ",
    "NODE_ENV": "test",
    "PIP_BREAK_SYSTEM_PACKAGES": "0",
}

BASH = {
    "empty": "",
    "last argument": 'echo "$_" $?',
    "statuses": 'echo "${PIPESTATUS[@]}"; false | true; declare -p PIPESTATUS',
    "names": 'echo "$0" $# "${BASH_SOURCE[@]}" $LINENO "${FUNCNAME[@]}" "${BASH_LINENO[@]}" $SHLVL',
    "call stack": 'f() { caller 0; echo "${FUNCNAME[@]}" "${BASH_SOURCE[@]}"; }\nf',
    "arguments": "shopt -s extdebug; f() { declare -p BASH_ARGC BASH_ARGV; }; f a",
    "options": "echo $-; set -o; shopt; umask; ulimit -n",
    "variables": "compgen -v; declare -F; alias; hash; trap -p; jobs; declare -p BASH_ENV",
    "environment": {"code": "env; export -p", "env": VARIABLES},
    "fds": "ls /proc/$$/fd /proc/self/fd; echo x >&3; read -u 4",
    "command line": "tr '\\0' ' ' </proc/$$/cmdline; grep ^Sig[BIC] /proc/self/status",
    "processes": "cat /proc/[0-9]*/comm | grep -c node",
    "folders": {"code": "ls -A . /tmp; . ./lib.sh; echo new >out", "files": {"lib.sh": "echo $0"}},
    "own file": "cat $0; echo 'echo appended' >>$0\n",
    "input": {"code": 'read -r line; echo "$line"; cat', "stdin": "one\ntwo\n"},
    "no input": "cat; read -r; echo $?",
    "errors": '\nnowhere\necho "${unset?}"\necho unreached',
    "return": "return 3; echo $?",
    "late syntax error": "echo before\nif then\necho after",
    "binary": "\x7fELF\x00\x01\n",
    "exec": "exec sh -c 'echo $0; exit 5'",
    "traps": "trap 'echo exit $?' EXIT; trap 'echo error $LINENO' ERR; set -e\nfalse",
    "tracing": "set -xv\necho $((1 + 1))",
    "signal": "kill -TERM $$",
    "background": "exec > >(cat); (echo late) & wait $!",
    "timeout": {"code": "exec sleep 99", "timeout": 0.1},
}

WORKER = """
const {Worker, isMainThread} = require('worker_threads');
if (isMainThread) new Worker(__filename).on('exit', () => new Worker(__filename, {env: {}}));
else console.log(process.execArgv, process.env.NODE_OPTIONS);
"""

JAVASCRIPT = {
    "empty": "",
    "names": "console.log(process.argv, process.argv0, process.execArgv, process.title)",
    "module": "console.log(module, require.main === module, Object.keys(require.cache), this)",
    "globals": "console.log(Reflect.ownKeys(globalThis), Object.keys(process), RegExp.lastMatch)",
    "listeners": "console.log(process.eventNames(), process.listenerCount('exit'), "
    "process.getActiveResourcesInfo())",
    "environment": {"code": "console.log(process.env)", "env": VARIABLES},
    "folders": {
        "code": "const fs = require('fs'); fs.writeFileSync('out', 'new');"
        "console.log(fs.readdirSync('.'), fs.readdirSync('/tmp'), require('./a'), require('b'))",
        "files": {"a.js": "this.a = module.parent.id", "node_modules/b/index.js": "this.b = 2"},
    },
    "input": {"code": "process.stdin.pipe(process.stdout)", "stdin": "one\ntwo\n"},
    "uncaught error": "console.log(1);\nnull.x",
    "rejection": "Promise.resolve().then(() => { throw new Error('late'); })",
    "syntax error": "console.log(1);\nif (",
    "missing module": "require('nowhere')",
    "order": "setImmediate(console.log, 3); Promise.resolve(2).then(console.log);"
    "process.nextTick(console.log, 1)",
    "unreferenced": "setImmediate(console.log, 1).unref()",
    "exit": "console.log(1); process.exit(); console.log(2)",
    "exit code": "process.exitCode = 3",
    "exit handlers": "process.once('beforeExit', () => setTimeout(console.log, 1, 'more'));"
    "process.once('exit', () => { console.log('last'); process.exitCode = 4; })",
    "wrapped exit": "process.reallyExit = () => console.log('stays'); process.exit(0)",
    "pending output": "process.stdout.write('x'.repeat(300000))",
    "blocking output": "console.error(require('fs').writeSync(1, 'x'.repeat(300000)))",
    "reopened output": "const fs = require('fs'); fs.closeSync(1); fs.openSync('log', 'w');"
    "console.log('logged')",
    "signal": "process.kill(process.pid, 'SIGTERM'); setTimeout(() => {}, 9999)",
    "child": "require('child_process').execSync('ls /dev/f[d]/; env', {stdio: 'inherit'})",
    "fork": "if (process.send) console.log(process.execArgv);"
    "else require('child_process').fork(__filename)",
    "workers": WORKER,
    "await in CommonJS": "(async () => { await 0; console.log(module.id); null.x; })()",
    "ES module": "import {EOL} from 'os'; console.log(await import.meta.url, EOL); null.x",
    "unsettled await": "await new Promise(() => {})",
    "timeout": {"code": "for (;;);", "timeout": 0.2},
}

TYPESCRIPT = {"error": "const n: number = 1;\nconsole.log(n, process.argv);\nthrow new Error('x')"}

HELD = {"bash": BASH, "javascript": JAVASCRIPT, "typescript": TYPESCRIPT}

# A held interpreter would get these wrong, so they must start a new one.
DECLINED = {
    "bash": {
        "name taken": {"code": "echo $0", "files": {"main.sh": "echo input"}},
        "BASH_ENV": {"code": "echo $x", "env": {"BASH_ENV": "rc"}, "files": {"rc": "x=1"}},
        "SHELLOPTS": {"code": "echo $-", "env": {"SHELLOPTS": "errexit"}},
        "IFS": {"code": 'echo "$IFS"', "env": {"IFS": "x"}},
        "odd name": {"code": "env | grep a.b", "env": {"a.b": "1"}},
        "first environment": {"code": "cat /proc/$$/environ", "env": {"PLAIN": "1"}},
    },
    "javascript": {
        "package": {
            "code": "console.log(typeof require)",
            "files": {"package.json": '{"type": "module"}'},
        },
        "NODE_OPTIONS": {
            "code": "console.log(process.title)",
            "env": {"NODE_OPTIONS": "--title=x"},
        },
        "LANG": {"code": "console.log(0.5.toLocaleString())", "env": {"LANG": "de_DE.UTF-8"}},
        "async ids": "setImmediate(() => console.log(require('async_hooks').executionAsyncId()))",
    },
}
