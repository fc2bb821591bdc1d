// Boxes or outlines the regions that match a description.
//   QuPath script -i SLIDE find.groovy --args server=HOST:PORT --args "text=dense lymphocytes"
// For Run > Run for project, give the arguments here. docs/qupath-scripting.md lists them.
def arguments = ['text=', 'shape=box', 'model=', 'scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('find', this, arguments)
