// Boxes or outlines the regions that match a description.
//   QuPath script -i SLIDE find.groovy --args server=HOST:PORT --args "text=dense lymphocytes"
// Its own arguments:
//   text       the expression
//   shape      box or outline
//   top        the most results to keep
//   min_score  the least score to keep, from 0 to 1
//   grounder   as for `slidequery find`
// docs/qupath-scripting.md lists the shared arguments. For Run > Run for project, give them all here.
def arguments = ['text=', 'shape=box', 'model=', 'scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('find', this, arguments)
